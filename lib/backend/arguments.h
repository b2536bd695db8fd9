// The plain arguments of a backend's kernels. They have been checked. Pointers and tensors are in
// device memory; spans are in host memory and last for the call.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <utility>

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
  uint8_t* base = nullptr;  // Page i is at base + i * layout.bytes.
  PageLayout layout;
  const DeviceCodec* keys = nullptr;
  const DeviceCodec* values = nullptr;  // The keys' codec when values are a slice of the keys.
  const DeviceCodec* index = nullptr;
};

struct LayerStorage {
  const PageKind& KindOf(PageRef page) const { return kinds[page.sealed() ? 1 : 0]; }
  uint8_t* HeadBlock(PageRef page, int64_t head) const {
    const PageKind& kind = KindOf(page);
    return kind.base + page.id() * kind.layout.bytes + head * kind.layout.head_bytes;
  }

  int heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  bool values_in_keys = false;
  Type mean_type = Type::kF16;
  bool zero_means = false;
  std::array<PageKind, 2> kinds;  // Unsealed, sealed.
};

// Fills `target` with the first `kept` tokens of `source`, then `added` rows of the input. A sealed
// target is written whole. An unsealed one may be its own source.
struct PageWrite {
  PageRef source;
  PageRef target;
  int kept = 0;
  int added = 0;
  int64_t first_row = 0;
};

// Sealed targets are written first, because their sources may be reused as unsealed targets.
struct WriteArgs {
  const LayerStorage* layer;
  std::span<const PageWrite> writes;
  Tensor keys;    // [rows, heads, key_dim]
  Tensor values;  // [rows, heads, value_dim], unless values are a slice of the keys.
};

struct ReadArgs {
  const LayerStorage* layer;
  const PageRef* table;
  int64_t first;
  int64_t count;
  Tensor keys;    // [count, heads, key_dim], or not given.
  Tensor values;  // [count, heads, value_dim], or not given.
};

struct RowRange {
  int64_t first = 0;
  int64_t count = 0;
};

// One sequence of a batch. Its keys are the paged tokens, then its rows of the new keys.
struct AttentionRequest {
  RowRange queries;
  const PageRef* table = nullptr;
  int64_t paged_tokens = 0;
  RowRange new_rows;
  int64_t first_held = 0;  // A window has freed the positions before this.

  int64_t tokens() const { return paged_tokens + new_rows.count; }
  int64_t QueryPosition(int64_t query) const { return tokens() - queries.count + query; }
};

// Which keys a query at some position sees.
struct Mask {
  bool causal = true;
  int64_t window = 0;  // Counts the query's own token; 0 for none.

  int64_t Begin(int64_t position) const {
    return window > 0 && position >= window ? position - window + 1 : 0;
  }
  int64_t End(int64_t position, int64_t tokens) const {
    if (!causal) return tokens;
    return position < 0 ? 0 : position + 1;
  }
};

struct AttentionArgs {
  const LayerStorage* layer = nullptr;
  std::span<const AttentionRequest> requests;
  Tensor queries;     // [rows, q_heads, key_dim]
  Tensor new_keys;    // [new rows, heads, key_dim], or not given.
  Tensor new_values;  // [new rows, heads, value_dim]; the keys' first channels if they are a slice.
  Tensor sinks;       // [q_heads] f32, or not given.
  Tensor output;      // [rows, q_heads, value_dim]
  Tensor lse;         // [rows, q_heads] f32, or not given.
  Mask mask;
  float scale = 1;
  float softcap = 0;
  int splits = 0;  // 0 lets the backend choose.

  // If given, these take the place of the paged tokens, unmasked.
  Tensor positions;  // [rows, 1 or heads or q_heads, width] integers; -1 is padding.
  Tensor bias;       // The same shape in f32, or not given.
};

inline constexpr int64_t kWalkTokens = 4096;

// What one sequence may sample from.
struct SparseRequest {
  RowRange pages;      // Sealed, and wholly visible to each of its queries.
  int64_t budget = 0;  // Fewer than their tokens; or 0 to attend densely.
};

struct SparseArgs {
  std::span<const SparseRequest> requests;
  uint64_t seed = 0;  // The layer is mixed in.
  bool top_k = false;
  bool always = false;  // Even where dense attention is faster.

  // Reports, each of which may be left out.
  Tensor dense;          // [requests] bool
  Tensor tokens_read;    // [rows, q_heads] int32
  Tensor sampled_share;  // [rows, q_heads] f32
  Tensor positions;      // [requests, heads, capacity] int32
  Tensor probabilities;  // [requests, heads, capacity] f32
};

// Some heads of an index. Its unsealed pages are scored from their keys.
struct IndexView {
  PageRef Page(int64_t page) const {
    return table != nullptr ? table[page] : PageRef(static_cast<uint32_t>(page), true);
  }
  const DeviceCodec& codec() const { return *layer->kinds[1].index; }

  const LayerStorage* layer = nullptr;
  const PageRef* table = nullptr;  // Null if every page is sealed and they lie in order.
  int64_t first_held = 0;
  int64_t tokens = 0;
  int64_t first_head = 0;
  int64_t heads = 0;
};

// [rows, q_heads] queries in whatever form one backend scans with.
class DeviceQueries {
 public:
  DeviceQueries(int64_t rows, int64_t heads) : rows_(rows), heads_(heads) {}
  virtual ~DeviceQueries() = default;

  int64_t rows() const { return rows_; }
  int64_t heads() const { return heads_; }

 private:
  int64_t rows_;
  int64_t heads_;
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
