// Octets whose channels may lie any distance apart, and results, which may not be finite.
#pragma once

#include <bit>

#include "gpu/primitives/octets.h"

namespace kvs::gpu {

// Unlike NarrowOctet, it keeps NaN and does not saturate.
KVS_DEVICE Chunk PackOctet(Type type, const Octet& octet) {
  Chunk chunk;
  KVS_UNROLL
  for (int i = 0; i < 8; i += 2) {
    chunk.words[i / 2] = type == Type::kF16 ? PackF16(octet.values[i], octet.values[i + 1])
                                            : PackBf16(octet.values[i], octet.values[i + 1]);
  }
  return chunk;
}

// Of floats or fp8, `stride` bytes apart.
KVS_DEVICE Octet ReadStrided(Type type, const uint8_t* from, int64_t stride) {
  if (type != Type::kFp8 && stride == SizeOf(type) && IsChunkAligned(from))
    return type == Type::kF32 ? Read<Octet>(from) : WidenChunk(type, Read<Chunk>(from));
  Octet octet{};
  // Shifting keeps this rare path short, and the array in registers.
  KVS_NO_UNROLL
  for (int i = 0; i < 8; ++i) {
    KVS_UNROLL
    for (int at = 0; at < 7; ++at) octet.values[at] = octet.values[at + 1];
    octet.values[7] = ReadFloat(type, from + i * stride);
  }
  return octet;
}

// As on the CPU, a result that is not finite in f32 is NaN.
KVS_DEVICE float AsResult(float value) {
  return IsFinite(value) ? value : std::bit_cast<float>(0x7FC00000U);
}

KVS_DEVICE void WriteResults(Type type, Octet octet, uint8_t* to, int64_t stride) {
  KVS_UNROLL
  for (float& value : octet.values) value = AsResult(value);
  if (stride == SizeOf(type) && IsChunkAligned(to))
    return type == Type::kF32 ? Write(octet, to) : Write(PackOctet(type, octet), to);
  KVS_NO_UNROLL
  for (int i = 0; i < 8; ++i) {
    WriteFloat(type, octet.values[0], to + i * stride);
    KVS_UNROLL
    for (int at = 0; at < 7; ++at) octet.values[at] = octet.values[at + 1];
  }
}

}  // namespace kvs::gpu
