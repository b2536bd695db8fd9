// Bad contents that a kernel found in device memory and skipped.
#pragma once

#include <cstdint>

namespace kvs::gpu {

enum class Fault : uint32_t {
  kValue,     // Not finite, or too large to store.
  kRecord,    // A code or a scale that no encoder writes.
  kPage,      // Or a compressor's ring.
  kPosition,  // Or an index, a cutoff or a base.
  kOffsets,
  kLength,
  kMask,
  kAdapter,
  kOutlier,  // A key channel that needs a divisor, in pages that have none.
  kNotLaunched,
};

// In device memory. kvs_context_check() reads and clears it.
struct FaultRecord {
  static constexpr uint32_t kNoSequence = ~0U;

  uint32_t bits = 0;                // One for each Fault.
  uint32_t sequence = kNoSequence;  // The lowest index in a batch that a kernel has named.
};

struct FaultWord {
  FaultRecord* record = nullptr;
};

}  // namespace kvs::gpu
