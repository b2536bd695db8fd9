// What the layouts of matrix.h share.
#pragma once

#include "gpu/primitives/collectives.h"
#include "gpu/primitives/elements.h"

namespace kvs::gpu {

inline constexpr int kTile = 16;

template <Type kType>
KVS_DEVICE uint32_t PackPair(float low, float high) {
  return kType == Type::kF16 ? PackF16(low, high) : PackBf16(low, high);
}

// The low halves of two words, and the high halves.
KVS_DEVICE uint32_t LowHalves(uint32_t a, uint32_t b) { return PermuteBytes(a, b, 0x5410); }
KVS_DEVICE uint32_t HighHalves(uint32_t a, uint32_t b) { return PermuteBytes(a, b, 0x7632); }

// A 16-bit element, and the one below it.
KVS_DEVICE uint32_t ReadPairDown(const uint8_t* at, int pitch) {
  return Read<uint16_t>(at) | uint32_t{Read<uint16_t>(at + pitch)} << 16;
}

}  // namespace kvs::gpu
