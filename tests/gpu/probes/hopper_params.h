// What the probes of Hopper's instructions take.
#pragma once

#include <cstdint>

#include "gpu/runtime/driver.h"

namespace kvs::gpu::probes {

inline constexpr int kGroupThreads = 128;
inline constexpr int kImageBytes = 32 << 10;  // Of shared memory, from a multiple of 1,024.

// Writes the image, which is zero but for one box.
struct BoxParams {
  static constexpr char kName[] = "hopper_box";

  TensorMap map;
  int corner[4];
  int bytes;
  uint32_t* image;
};

// Runs one wgmma twice on sums of 1, and the first time from shared memory it discards them.
struct WgmmaParams {
  static constexpr char kName[] = "hopper_product";
  static constexpr uint32_t Variant(bool bf16, int columns, bool from_registers) {
    return columns | (bf16 ? 2 : 0) | (from_registers ? 1 : 0);
  }

  const uint32_t* image;
  const uint32_t* a_registers;  // [threads, 4]
  uint64_t a;                   // Descriptors, whose addresses count from the image.
  uint64_t b;
  float* sums;  // [threads, columns / 2]
};

// One warpgroup hands the numbers 1 to kRounds through one word to two others, which take turns to
// append each as a digit in base 4.
struct RelayParams {
  static constexpr char kName[] = "hopper_relay";
  static constexpr int kRounds = 3;

  uint32_t* digits;
};

}  // namespace kvs::gpu::probes
