// Owning caches and sequences. Calls named Try... return their error; the others must succeed.
#ifndef KVSIFT_TESTS_SUPPORT_CACHE_H_
#define KVSIFT_TESTS_SUPPORT_CACHE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "kvsift/attention.h"
#include "support/array.h"
#include "support/context.h"

namespace kvsift::test {

inline constexpr int64_t kPage = KVS_PAGE_TOKENS;

// Keys and values, each `[tokens, kv_heads, dim]`.
struct Tokens {
  int64_t count() const { return keys.rows(); }
  Tokens Rows(int64_t begin, int64_t end) const;
  Tokens Rounded(const FloatFormat& format) const;
  void Extend(const Tokens& more);

  Array keys;
  Array values;
};

int64_t ValueDim(const kvs_layer& layer);
Tokens GaussianTokens(const kvs_layer& layer, int64_t count, Random& random);
testing::AssertionResult Identical(const Tokens& actual, const Tokens& expected);

kvs_layer Layer(int64_t kv_heads, int64_t dim, const char* keys = "fib4",
                const char* values = nullptr);  // Null: as the keys.
kvs_layer WindowedLayer(kvs_layer layer, int64_t window);
kvs_layer IndexedLayer(kvs_layer layer, const char* index = "fib1");
kvs_layer SharedLayer(int64_t source);
kvs_layer EntryLayer(int64_t dim, const char* format, int64_t ratio, int64_t window = 0);
kvs_cache_options Budget(int64_t bytes = int64_t{1} << 28);

struct Attended {
  Array output;  // [rows, q_heads, value_dim]
  Array lse;     // [rows, q_heads]
};

class Sequence {
 public:
  Sequence(kvs_sequence* handle, std::vector<kvs_layer> layers);

  kvs_sequence* get() const { return handle_.get(); }
  void Destroy() { handle_.reset(); }
  int64_t First(int64_t layer = 0) const;
  int64_t Length(int64_t layer = 0) const;
  int64_t PrivateBytes() const;

  Sequence Fork() const;
  kvs_error* TryAppend(const Tokens& tokens, int64_t layer = 0) const;
  void Append(const Tokens& tokens, int64_t layer = 0) const;
  void Truncate(int64_t length) const;
  kvs_error* TryReserve(int64_t tokens) const;
  int64_t ReserveCost(int64_t tokens) const;
  // Every token or entry that the layer still holds.
  Tokens Read(int64_t layer = 0) const;
  Attended Attend(const Array& queries, const Tokens* fresh = nullptr, int64_t layer = 0,
                  kvs_attend_options options = Sized<kvs_attend_options>()) const;

  bool StoresValues(int64_t layer) const;
  const kvs_layer& Described(int64_t layer) const { return layers_.at(layer); }

 private:
  std::unique_ptr<kvs_sequence, Destroyer<kvs_sequence_destroy>> handle_;
  std::vector<kvs_layer> layers_;  // A shared layer is replaced by its source.
};

class Cache {
 public:
  Cache(kvs_context* context, std::vector<kvs_layer> layers,
        const kvs_cache_options& options = Budget());

  kvs_cache* get() const { return handle_.get(); }
  void Destroy() { handle_.reset(); }
  kvs_cache_usage Usage() const;
  int64_t BytesUsed() const { return Usage().bytes_used; }
  kvs_layer_info Info(int64_t layer = 0) const;

  Sequence NewSequence() const;
  // A new sequence with these tokens in layer 0.
  Sequence NewSequence(const Tokens& tokens) const;

 private:
  std::unique_ptr<kvs_cache, Destroyer<kvs_cache_destroy>> handle_;
  std::vector<kvs_layer> layers_;
};

std::vector<kvs_sequence*> Handles(const std::vector<Sequence>& sequences);

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_CACHE_H_
