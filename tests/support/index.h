// Owning indexes and prepared queries whose calls must succeed, and the scores that they owe.
#ifndef KVSIFT_TESTS_SUPPORT_INDEX_H_
#define KVSIFT_TESTS_SUPPORT_INDEX_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "kvsift/index.h"
#include "support/cache.h"
#include "support/codec.h"
#include "support/top_k.h"

namespace kvsift::test {

kvs_index_options IndexOptions(const char* format, uint64_t seed = 0);

struct Entries {
  Array codes;   // [count, heads, blocks]
  Array scales;  // [count, heads]
  Array means;   // [count, heads, dim]
};

testing::AssertionResult Identical(const Entries& actual, const Entries& expected);

struct Query {
  kvs_query* get() const { return handle.get(); }

  std::unique_ptr<kvs_query, Destroyer<kvs_query_destroy>> handle;
  int64_t rows;
  int64_t heads;
};

struct Found {
  Ranking ranking;
  Array values;  // [rows * q_heads, k, value_dim], if the index has values.
};

class Index {
 public:
  Index(kvs_context* context, const Array& keys, const kvs_index_options& options,
        const Array* values = nullptr);
  explicit Index(const Sequence& sequence, int64_t layer = 0);
  explicit Index(kvs_index* owned) : handle_(owned) {}

  kvs_index* get() const { return handle_.get(); }
  void Destroy() { handle_.reset(); }
  kvs_index_info Info() const;
  Index Head(int64_t head) const;
  Codec MakeCodec() const;
  Entries Read(int64_t first, int64_t count) const;
  // Every token that has codes.
  Entries Read() const;
  // `[1, heads, dim]`.
  Array Divisors() const;

  Query Prepare(const Array& queries, kvs_scoring scoring = KVS_SCORING_UNQUANTISED) const;
  // `[rows, q_heads, tokens]`.
  Array Score(const Query& query, Layout layout = Layout::kCompact) const;
  Array Score(const Array& queries) const { return Score(Prepare(queries)); }
  Found Search(const Query& query, int64_t k, const std::vector<int64_t>& head_k = {},
               Type integer_type = Type::kInt64) const;

 private:
  std::unique_ptr<kvs_index, Destroyer<kvs_index_destroy>> handle_;
};

// Coded tokens score `q.mean + scale * (R (q * divisors)).c`, to within 2% of the second term's
// root mean square. In a view of `sequence`, unsealed tokens get their true scores and freed ones
// minus infinity.
testing::AssertionResult ScoresFollowEntries(const Index& index, const Array& queries,
                                             kvs_scoring scoring = KVS_SCORING_UNQUANTISED,
                                             const Sequence* sequence = nullptr, int64_t layer = 0);

// The entries hold each page's mean, and describe `keys` (from position 0) as well as the codec
// can.
testing::AssertionResult EntriesDescribe(const Index& index, const Array& keys);

// `[rows, 1, dim]`.
Array OneHead(const Array& array, int64_t head);
// Adds `offset`, which is `[1, heads, dim]`, to every row.
Array Shifted(Array array, const Array& offset);

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_INDEX_H_
