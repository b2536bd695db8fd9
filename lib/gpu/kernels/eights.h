// Eight channels of a vector at a time, in one or two instructions where they lie well.
#pragma once

#include <bit>

#include "gpu/kernels/elements.h"

namespace kvs::gpu {

struct alignas(16) Eight {
  float values[8];
};

KVS_DEVICE bool IsChunkAligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % sizeof(Chunk) == 0;
}

KVS_DEVICE Eight Widened(Type type, const Chunk& chunk) {
  Eight eight;
  KVS_UNROLL
  for (int i = 0; i < 8; ++i) {
    const auto bits = static_cast<uint16_t>(chunk.words[i / 2] >> (16 * (i % 2)));
    eight.values[i] = type == Type::kF16 ? WidenF16(bits) : FromBf16(bits);
  }
  return eight;
}

KVS_DEVICE Chunk Narrowed(Type type, const Eight& eight) {
  Chunk chunk;
  KVS_UNROLL
  for (int i = 0; i < 8; i += 2) {
    chunk.words[i / 2] = type == Type::kF16 ? PackF16(eight.values[i], eight.values[i + 1])
                                            : PackBf16(eight.values[i], eight.values[i + 1]);
  }
  return chunk;
}

// Of floats or fp8, `stride` bytes apart.
KVS_DEVICE Eight ReadEight(Type type, const uint8_t* from, int64_t stride) {
  if (type != Type::kFp8 && stride == SizeOf(type) && IsChunkAligned(from))
    return type == Type::kF32 ? Read<Eight>(from) : Widened(type, Read<Chunk>(from));
  Eight eight{};
  // Shifting keeps this rare path short, and the array in registers.
  KVS_NO_UNROLL
  for (int i = 0; i < 8; ++i) {
    KVS_UNROLL
    for (int at = 0; at < 7; ++at) eight.values[at] = eight.values[at + 1];
    eight.values[7] = ReadFloat(type, from + i * stride);
  }
  return eight;
}

// As on the CPU, a result that is not finite is NaN, and f16 saturates.
KVS_DEVICE float AsResult(Type type, float value) {
  if (!IsFinite(value)) return std::bit_cast<float>(0x7FC00000U);
  return type == Type::kF16 ? fminf(fmaxf(value, -kF16Max), kF16Max) : value;
}

// Writes the first `count` as results.
KVS_DEVICE void WriteEight(Type type, Eight eight, uint8_t* to, int64_t stride, int count = 8) {
  KVS_UNROLL
  for (float& value : eight.values) value = AsResult(type, value);
  if (count >= 8 && stride == SizeOf(type) && IsChunkAligned(to))
    return type == Type::kF32 ? Write(eight, to) : Write(Narrowed(type, eight), to);
  KVS_NO_UNROLL
  for (int i = 0; i < count && i < 8; ++i) {
    WriteFloat(type, eight.values[0], to + i * stride);
    KVS_UNROLL
    for (int at = 0; at < 7; ++at) eight.values[at] = eight.values[at + 1];
  }
}

}  // namespace kvs::gpu
