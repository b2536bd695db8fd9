// What the probes' kernels take. Each runs one instruction on inputs that the host laid out.
#pragma once

#include <cstdint>

namespace kvs::gpu::probes {

inline constexpr int kProbeThreads = 64;
inline constexpr int kWords = 32;  // For each thread, in and out.

enum Probe : uint32_t {
  kProductF16,
  kProductBf16,
  kLoadMatrices,
  kLoadMatricesTransposed,
  kChunkCopies,
  kExchanges,
  kConversions,
  kBytes,
  kArithmetic,
  kAtomics,
  kAllShared,
  kGrid,
};

// Where a product's operands begin among a thread's words.
inline constexpr int kA = 0;
inline constexpr int kB = 8;
inline constexpr int kC = 16;

struct ProbeParams {
  static constexpr char kName[] = "probe";

  const uint32_t* in;  // [kProbeThreads, kWords]
  uint32_t* out;       // Likewise, and zero at first.
};

struct LargeParams {
  static constexpr char kName[] = "large";

  uint32_t* out;
  uint32_t words[1022];
};

}  // namespace kvs::gpu::probes
