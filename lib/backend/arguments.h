// The plain arguments of a backend's kernels. They have been checked. Pointers and tensors are in
// device memory; spans are in host memory and last for the call.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "backend/page_segments.h"
#include "backend/page_writes.h"
#include "backend/requests.h"
#include "backend/rope.h"
#include "codec/codec.h"
#include "codec/page_layout.h"
#include "core/tensor.h"

namespace kvs {

using Stream = void*;

// A codec, and whatever tables one backend derives from it.
class DeviceCodec {
 public:
  explicit DeviceCodec(Codec codec) : codec_(std::move(codec)) {}
  virtual ~DeviceCodec() = default;

  const Codec& codec() const { return codec_; }

 private:
  Codec codec_;
};

// The unsealed or the sealed pages of a layer.
struct PageKind {
  bool operator==(const PageKind&) const = default;
  uint8_t* Page(int64_t id) const {
    return segments == nullptr ? base + id * layout.bytes
                               : segments->Page(static_cast<uint32_t>(id), layout.bytes);
  }

  uint8_t* base = nullptr;
  PageLayout layout;
  const DeviceCodec* keys = nullptr;
  const DeviceCodec* values = nullptr;  // The keys' codec when values are a slice of the keys.
  const DeviceCodec* index = nullptr;
  const PageSegments* segments = nullptr;  // Takes the place of `base` for a cache on the CPU.
};

struct LayerStorage {
  bool operator==(const LayerStorage&) const = default;
  PageKind& unsealed() { return kinds[kUnsealed]; }
  PageKind& sealed() { return kinds[kSealed]; }
  const PageKind& unsealed() const { return kinds[kUnsealed]; }
  const PageKind& sealed() const { return kinds[kSealed]; }
  const PageKind& KindOf(PageRef page) const { return kinds[page.kind()]; }
  uint8_t* HeadBlock(PageRef page, int64_t head) const {
    const PageKind& kind = KindOf(page);
    return kind.Page(page.id()) + head * kind.layout.head_bytes;
  }

  int64_t key_channels() const { return int64_t{heads} * key_dim; }
  // Whether sealing changes the keys' values; or those of either side.
  bool compresses_keys() const { return Compresses(sealed().keys); }
  bool compresses() const { return compresses_keys() || Compresses(sealed().values); }
  // Whether sealed pages need divisors. Only FibQuant does: fp8 has an exponent for each channel.
  bool levels_keys() const {
    const PageKind& kind = sealed();
    return kind.index != nullptr || (kind.keys != nullptr && kind.keys->codec().format.fib());
  }
  static bool Compresses(const DeviceCodec* side) {
    return side != nullptr && side->codec().format.compressed();
  }

  int heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  bool values_in_keys = false;
  Type mean_type = Type::kF16;
  bool zero_means = false;
  bool pooled = false;  // Its pages are a cache's or an index's, not the caller's.
  std::array<PageKind, kPageKinds> kinds{};
  RopeRule rope{};  // In a cache, its frequencies are in device memory.
};

// Fits come first. Then sealed targets are written, because their sources may be reused as unsealed
// targets.
struct WriteArgs {
  const LayerStorage* layer;
  std::span<const PageWrite> writes;
  Tensor keys;                // [rows, heads, key_dim]
  Tensor values;              // [rows, heads, value_dim]; if not given, none are written.
  ResidentWrites resident{};  // If given, it takes the place of `writes` and `fits`.
  std::span<const DivisorFit> fits{};
  // Whether the tokens may have been read from sealed pages. See codec/resealing.h.
  bool reseals = false;
  bool skips_keys = false;  // If so, sealed targets keep their keys, mean and index.
};

struct ReadArgs {
  const LayerStorage* layer;
  const PageRef* table;
  const float* divisors;  // [heads, key_dim], or null for 1s.
  int64_t first;
  int64_t count;
  Tensor keys;                       // [count, heads, key_dim], or not given.
  Tensor values;                     // [count, heads, value_dim], or not given.
  const int32_t* offsets = nullptr;  // Of the table's entries, or null for 0s.
};

// Some heads of an index. Its unsealed pages are scored from their keys.
struct IndexView {
  PageRef Page(int64_t page) const {
    return table.given() ? table[page] : PageRef(static_cast<uint32_t>(page), true);
  }
  // The held tokens as ranges of one offset each. There is at least one.
  int64_t run_count() const { return std::max<int64_t>(std::ssize(runs), 1); }
  int32_t RunOffset(int64_t run) const { return runs.empty() ? 0 : runs[run].offset; }
  Visible RunTokens(int64_t run) const {
    return {run > 0 ? runs[run].first_page * kPageTokens : first_held,
            run + 1 < run_count() ? runs[run + 1].first_page * kPageTokens : tokens};
  }
  const DeviceCodec& codec() const { return *layer->sealed().index; }
  const float* DivisorsOfHeads() const {
    return DivisorsOfHead(divisors, first_head, layer->key_dim);
  }

  const LayerStorage* layer = nullptr;
  PageList table{};  // Not given if every page is sealed and they lie in order.
  int64_t first_held = 0;
  int64_t tokens = 0;
  int64_t first_head = 0;
  int64_t heads = 0;
  const float* divisors = nullptr;  // Of all the layer's heads, or null for 1s.
  std::vector<OffsetRun> runs{};    // Empty unless it is a shifted sequence's.
};

// [rows, q_heads] queries in whatever form one backend scans with, where divisors are 1.
class DeviceQueries {
 public:
  DeviceQueries(int64_t rows, int64_t heads, bool quantised)
      : rows_(rows), heads_(heads), quantised_(quantised) {}
  virtual ~DeviceQueries() = default;

  int64_t rows() const { return rows_; }
  int64_t heads() const { return heads_; }
  bool quantised() const { return quantised_; }

 private:
  int64_t rows_;
  int64_t heads_;
  bool quantised_;
};

struct IndexReadArgs {
  int64_t first;
  int64_t count;
  Tensor codes;   // [count, heads, blocks] int32, or not given.
  Tensor scales;  // [count, heads] f32, or not given.
  Tensor means;   // [count, heads, dim] floats, or not given.
};

struct SearchArgs {
  std::span<const int64_t> head_k;  // [q_heads], or empty.
  Tensor indices;                   // [rows, q_heads, k] integers
  Tensor scores;                    // [rows, q_heads, k] f32, or not given.
  Tensor values;                    // [rows, q_heads, k, value_dim] floats, or not given.
};

struct TopKArgs {
  Tensor scores;   // [rows, columns] floats
  Tensor lengths;  // [rows] integers, or not given.
  Tensor indices;  // [rows, k] integers
  Tensor values;   // [rows, k] f32, or not given.
};

}  // namespace kvs
