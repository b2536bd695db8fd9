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

// A bit for each Fault, in device memory. kvs_context_check() reads and clears it.
struct FaultWord {
  uint32_t* bits = nullptr;
};

}  // namespace kvs::gpu
