// Eight adjacent floats of a type known only at run time. They move 16 bytes at a time if aligned.
#pragma once

#include "gpu/primitives/elements.h"

namespace kvs::gpu {

struct alignas(16) Octet {
  float values[8];
};

KVS_DEVICE bool IsChunkAligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % sizeof(Chunk) == 0;
}

// `type` is f16 or bf16.
KVS_DEVICE Octet WidenChunk(Type type, Chunk chunk) {
  Octet octet;
  KVS_UNROLL
  for (int i = 0; i < 8; ++i) {
    const auto bits = static_cast<uint16_t>(chunk.words[i / 2] >> 16 * (i % 2));
    octet.values[i] = type == Type::kF16 ? WidenF16(bits) : FromBf16(bits);
  }
  return octet;
}

// Likewise. f16 saturates.
KVS_DEVICE Chunk NarrowOctet(Type type, const Octet& octet) {
  const auto within = [](float value) { return fminf(fmaxf(value, -kF16Max), kF16Max); };
  Chunk chunk;
  KVS_UNROLL
  for (int i = 0; i < 8; i += 2) {
    const float low = octet.values[i];
    const float high = octet.values[i + 1];
    chunk.words[i / 2] =
        type == Type::kF16 ? PackF16(within(low), within(high)) : PackBf16(low, high);
  }
  return chunk;
}

// Elements from `first` on. Those from `count` on are not read, and give 0.
KVS_DEVICE Octet ReadOctet(Type type, const uint8_t* vector, int64_t first, int64_t count = 8) {
  const uint8_t* from = vector + first * SizeOf(type);
  if (count >= 8 && IsChunkAligned(from))
    return type == Type::kF32 ? Read<Octet>(from) : WidenChunk(type, Read<Chunk>(from));
  Octet octet{};
  KVS_UNROLL
  for (int i = 0; i < 8; ++i) {
    if (i >= count) continue;
    if (type == Type::kF32) {
      octet.values[i] = Read<float>(from + i * sizeof(float));
    } else {
      const auto bits = Read<uint16_t>(from + i * sizeof(uint16_t));
      octet.values[i] = type == Type::kF16 ? WidenF16(bits) : FromBf16(bits);
    }
  }
  return octet;
}

// The values are finite, and `vector` is aligned to 16 bytes.
KVS_DEVICE void WriteOctet(Type type, const Octet& octet, uint8_t* vector, int64_t first) {
  uint8_t* to = vector + first * SizeOf(type);
  type == Type::kF32 ? Write(octet, to) : Write(NarrowOctet(type, octet), to);
}

KVS_DEVICE Octet RoundedTo(Type type, const Octet& octet) {
  return type == Type::kF32 ? octet : WidenChunk(type, NarrowOctet(type, octet));
}

// Reports values that are NaN or beyond the limit, and puts 0 in their place.
KVS_DEVICE Octet Checked(Octet octet, float limit, FaultWord faults, int sequence = -1) {
  bool bad = false;
  KVS_UNROLL
  for (float& value : octet.values) {
    const bool good = fabsf(value) <= limit;
    bad |= !good;
    value = good ? value : 0;
  }
  if (bad) Report(faults, Fault::kValue, sequence);
  return octet;
}

}  // namespace kvs::gpu
