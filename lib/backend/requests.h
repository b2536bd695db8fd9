// The sequences of an attention call. Both the host and GPU kernels read these.
#pragma once

#include <cstdint>

#include "backend/mask.h"
#include "backend/page_list.h"
#include "codec/levelling.h"
#include "core/tensor_view.h"

namespace kvs {

struct RowRange {
  int64_t first = 0;
  int64_t count = 0;
};

// What interrupts a range of sealed pages in a table.
struct SealedGaps {
  int32_t entries = 0;  // That are unsealed, or show no slot.
  int32_t slots = 0;    // All those entries', and the others' hidden ones.
};

// One sequence of a batch. Its keys are the paged tokens, then its rows of the new keys.
struct AttentionRequest {
  constexpr int64_t tokens() const { return paged_tokens + new_rows.count; }
  constexpr int64_t QueryPosition(int64_t query) const { return tokens() - queries.count + query; }

  // The mask shows no query from `first` to `last` a key outside this.
  constexpr Visible Wanted(const Mask& mask, int64_t first, int64_t last) const {
    if (mask.tensor_reveals) return mask.Held(QueryPosition(first), tokens());
    if (!mask.tree)
      return {mask.Begin(QueryPosition(first)), mask.End(QueryPosition(last), tokens())};
    // A draft's place may be well before its position.
    return {mask.Begin(QueryPosition(0)),
            QueryPosition(0) < mask.layer_end ? tokens() : mask.layer_end};
  }
  // The same, less what a window has freed. After a shift, a window can reach back that far.
  constexpr Visible Reach(const Mask& mask, int64_t first, int64_t last) const {
    const Visible wanted = Wanted(mask, first, last);
    return mask.layer_window > 0 ? wanted.Within({first_held, kInt64Max}) : wanted;
  }
  constexpr Visible Reach(const Mask& mask) const { return Reach(mask, 0, queries.count - 1); }
  // Whether a list may name that position.
  constexpr bool Holds(const Mask& mask, int64_t position) const {
    return position >= 0 && position < paged_tokens &&
           (position >= first_held || position < mask.keep_first);
  }

  // The slots that an entry shows, if its page is sealed.
  KVS_PORTABLE SlotBits SealedSlots(int64_t entry) const {
    return table[entry].sealed() ? marks.Shown(entry) : 0;
  }
  KVS_PORTABLE bool ShowsSealed(int64_t position) const {
    return (SealedSlots(position / kPageTokens) >> position % kPageTokens & 1) != 0;
  }

  RowRange queries;
  PageList table;
  int64_t paged_tokens = 0;
  RowRange new_rows;
  int64_t first_held = 0;           // A window has freed the positions before this, unless kept.
  int64_t index = 0;                // In the call's batch.
  RowRange sealed{};                // Sealed pages but for `gaps`, if known. The last may be cut.
  const float* divisors = nullptr;  // [heads, key_dim], of its sealed pages; null for 1s.
  SealedGaps gaps{};
  TableMarks marks{};
};

// Of shared prefixes that nest, as in a system prompt, examples, a document, and then beams.
inline constexpr int kMostPrefixLevels = 4;
// Fewer would not repay another state to merge.
inline constexpr int64_t kLeastSharedTokens = int64_t{4} * kPageTokens;
// A request with more rows for each KV head is bound by its products and not by reading.
inline constexpr int64_t kMostSharingRows = 16;

// A request whose table is on a device, with the host's copy of that table.
struct MirroredRequest {
  const AttentionRequest* request;
  PageList table;
  TableMarks marks;
};

// Requests in device memory, of which the host knows only bounds. Unused ones have no queries.
struct ResidentRequests {
  constexpr bool given() const { return data != nullptr; }

  const AttentionRequest* data = nullptr;
  int64_t count = 0;
  int64_t max_queries = 0;  // In one request.
  int64_t max_keys = 0;
};

// A batch that the caller describes in device memory, so that only a backend can make its requests.
// Each tensor holds integers, or is not given.
struct CallerBatch {
  constexpr bool marked() const { return slot_masks.given() || position_offsets.given(); }
  // For a table that has entries.
  KVS_PORTABLE TableMarks MarksOf(int64_t index) const {
    return {reinterpret_cast<const SlotBits*>(slot_masks.At(index)),
            reinterpret_cast<const int32_t*>(position_offsets.At(index))};
  }

  int64_t count = 0;
  Tensor query_offsets;     // [count + 1]; without them, a sequence has all the rows.
  Tensor key_offsets;       // Likewise.
  Tensor lengths;           // [count]
  Tensor page_table;        // [count, width]
  Tensor slot_masks;        // Likewise, in adjacent int64.
  Tensor position_offsets;  // Likewise, in adjacent int32.
  int64_t sealed_pages = 0;
  const float* divisors = nullptr;  // Of those, as in a request.
  int64_t max_queries = kInt64Max;  // For one sequence.
  int64_t max_keys = kInt64Max;
};

}  // namespace kvs
