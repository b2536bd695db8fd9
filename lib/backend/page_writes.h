// Descriptions of what an append writes, which both the host and GPU kernels read.
#pragma once

#include <cstdint>

#include "codec/levelling.h"
#include "codec/page_layout.h"
#include "core/arithmetic.h"

namespace kvs {

// The tokens that were left in a sealed page by a cut. When that page is sealed again they keep
// their codes, and the page its mean, since encoding decoded values would add to their error.
struct Survivors {
  constexpr SlotBits slots() const { return FirstSlots(count); }

  PageRef page;   // The sealed page that has their codes.
  int count = 0;  // Its first slots; fewer than all.
};

// Fills `target` with the first `kept` tokens of `source`, then `added` rows of the input. A sealed
// target is written whole. An unsealed one may be its own source.
struct PageWrite {
  constexpr SlotBits live() const { return FirstSlots(kept + added) & ~dead; }

  PageRef source;
  PageRef target;
  int kept = 0;
  int added = 0;
  int64_t first_row = 0;
  const float* divisors = nullptr;  // [heads, key_dim], of a sealed source or target; null for 1s.
  Survivors survivors{};            // For a sealed target.
  SlotBits dead = 0;   // Added slots of a sealed target that are not read, and are stored as zeros.
  int32_t offset = 0;  // The page's position offset. Added keys are turned back by it.
  int32_t sequence = -1;  // Its index in a cache's batch, for a GPU to say whose values are bad.
};

// Fits divisors to some keys, from the start of a page: `kept` tokens that lie in `held`, then
// `added` rows of the input.
struct DivisorFit {
  constexpr int64_t pages() const { return CeilDiv(kept + added, kPageTokens); }
  constexpr int samples() const {
    return pages() < kMostFitPages ? static_cast<int>(pages()) : kMostFitPages;
  }

  // One of the sampled pages, as the write that would fill it.
  constexpr PageWrite Sample(int sample) const {
    const int64_t first = sample * pages() / samples() * kPageTokens;
    const int from_held = TokensInPage(kept - first);
    return {.source = from_held > 0 ? held[first / kPageTokens] : PageRef(),
            .target = PageRef(),
            .kept = from_held,
            .added = TokensInPage(kept + added - first) - from_held,
            .first_row = first_row + first + from_held - kept,
            .offset = offset};
  }
  // The slots of that page which count.
  constexpr SlotBits Slots(int sample) const {
    return Sample(sample).live() & ~dead & ~FirstSlots(sample == 0 && skips_first ? 1 : 0);
  }

  // [heads, key_dim]. If null, the keys are only checked: no channel may need a divisor.
  float* divisors = nullptr;
  PageRef held[2]{};
  int kept = 0;
  bool skips_first = false;  // Leave out a sequence's first token, an attention sink.
  int64_t added = 0;
  int64_t first_row = 0;
  int64_t page_id = 0;  // Names the keys in the message of a check.
  SlotBits dead = 0;    // As in PageWrite, for the check of one page.
  int32_t offset = 0;   // As in PageWrite.
};

// Both lists in device memory. All-zero entries do nothing, and follow those in use.
struct ResidentWrites {
  constexpr bool given() const { return data != nullptr; }
  // Whether entry `index` of `entries`, in either list, was written before this call.
  constexpr bool Done(int64_t index, int64_t entries) const {
    return given() && written[late_layers > 0 ? index / (entries / late_layers) : 0] != 0;
  }

  const PageWrite* data = nullptr;
  int64_t count = 0;
  const DivisorFit* fits = nullptr;
  int64_t fit_count = 0;
  // A flag for each layer, set when it is written: the host cannot see whether a graph was
  // launched.
  uint8_t* written = nullptr;
  // If above 0, the lists are those of so many like layers, end to end. Only the layers that are
  // not yet written are written now, and each of those is a fault.
  int64_t late_layers = 0;
};

}  // namespace kvs
