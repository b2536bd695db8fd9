// Descriptions of work, which both the host and GPU kernels read.
#pragma once

#include <bit>
#include <cstdint>

#include "backend/mask.h"
#include "codec/page_layout.h"
#include "core/tensor_view.h"

namespace kvs {

struct RowRange {
  int64_t first = 0;
  int64_t count = 0;
};

// One head's row of [heads, key_dim] divisors. Null, which stands for 1s, stays null.
constexpr const float* DivisorsOfHead(const float* divisors, int64_t head, int64_t key_dim) {
  return divisors != nullptr ? divisors + head * key_dim : nullptr;
}

// A channel of a query that is to meet levelled keys, or of such a key on its way back.
constexpr float TimesDivisor(float value, const float* divisors_of_head, int64_t channel) {
  return divisors_of_head != nullptr ? value * divisors_of_head[channel] : value;
}

// A page table. A caller's int32 or int64 entries are PageRefs in their low 32 bits.
class PageList {
 public:
  PageList() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  KVS_PORTABLE PageList(const PageRef* pages)
      : PageList(reinterpret_cast<const uint8_t*>(pages), 4) {}
  constexpr PageList(const uint8_t* entries, int64_t stride) : entries_(entries), stride_(stride) {}

  constexpr bool given() const { return entries_ != nullptr; }
  KVS_PORTABLE PageRef operator[](int64_t page) const {
    return std::bit_cast<PageRef>(Entry(page));
  }

 private:
  KVS_PORTABLE uint32_t Entry(int64_t page) const {
    uint32_t bits = 0;
    __builtin_memcpy(&bits, __builtin_assume_aligned(entries_ + page * stride_, 4), 4);
    return bits;
  }

  const uint8_t* entries_ = nullptr;
  int64_t stride_ = 0;
};

// One sequence of a batch. Its keys are the paged tokens, then its rows of the new keys.
struct AttentionRequest {
  constexpr int64_t tokens() const { return paged_tokens + new_rows.count; }
  constexpr int64_t QueryPosition(int64_t query) const { return tokens() - queries.count + query; }

  // No query from `first` to `last` sees a key outside this.
  constexpr Visible Reach(const Mask& mask, int64_t first, int64_t last) const {
    if (mask.tensor_reveals) return {mask.Oldest(QueryPosition(first)), tokens()};
    if (mask.tree) return {mask.Begin(QueryPosition(0)), tokens()};
    return {mask.Begin(QueryPosition(first)), mask.End(QueryPosition(last), tokens())};
  }
  constexpr Visible Reach(const Mask& mask) const { return Reach(mask, 0, queries.count - 1); }

  RowRange queries;
  PageList table;
  int64_t paged_tokens = 0;
  RowRange new_rows;
  int64_t first_held = 0;           // A window has freed the positions before this.
  int64_t index = 0;                // In the call's batch.
  RowRange sealed{};                // A run of sealed pages, if known. The last may have been cut.
  const float* divisors = nullptr;  // [heads, key_dim], of its sealed pages; null for 1s.
};

// Requests in device memory, of which the host knows only bounds. Unused ones have no queries.
struct ResidentRequests {
  constexpr bool given() const { return data != nullptr; }

  const AttentionRequest* data = nullptr;
  int64_t count = 0;
  int64_t max_queries = 0;  // In one request.
  int64_t max_keys = 0;
};

// Keys or values in the caller's memory, with any strides.
struct TokenTensor {
  Tensor rows;    // [pages or batch, slots, heads, dim] floats or fp8
  Tensor scales;  // [pages or batch, slots, heads] f32, or not given.
};

// Values that are a slice of the keys are given as the keys.
struct TokenTensors {
  constexpr bool given() const { return keys.rows.given(); }

  TokenTensor keys;
  TokenTensor values;
};

// Its axes of size 1 have stride 0.
struct MaskTensor {
  Tensor values;                // [batch, q_heads, queries, keys] bool or floats, or not given.
  bool packed_rows = false;     // Rows are those of the packed queries.
  bool packed_columns = false;  // Columns are the rows of the packed keys.
};

// A batch that the caller describes in device memory, so that only a backend can make its requests.
// Each tensor holds integers, or is not given.
struct CallerBatch {
  int64_t count = 0;
  Tensor query_offsets;  // [count + 1]; without them, a sequence has all the rows.
  Tensor key_offsets;    // Likewise.
  Tensor lengths;        // [count]
  Tensor page_table;     // [count, width]
  int64_t sealed_pages = 0;
  const float* divisors = nullptr;  // Of those, as in a request.
  int64_t max_queries = kInt64Max;  // For one sequence.
  int64_t max_keys = kInt64Max;
};

// What one sequence may sample from.
struct SparseRequest {
  RowRange pages;      // Sealed, and wholly visible to each of its queries.
  int64_t budget = 0;  // Fewer than their tokens; or 0 to attend densely.
};

// One sequence's pages in a cache, none of them sealed.
struct EntryChain {
  const PageRef* table = nullptr;
  int64_t length = 0;
};

}  // namespace kvs
