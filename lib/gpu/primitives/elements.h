// Single elements of a type that is known only at run time. Addresses are aligned to the element.
#pragma once

#include "core/numbers.h"
#include "core/tensor_view.h"
#include "gpu/primitives/kernel.h"

namespace kvs::gpu {

// Sixteen bytes that move in one instruction.
struct alignas(16) Chunk {
  uint32_t words[4];
};

struct alignas(16) Four {
  float values[4];
};

// One, two or four.
template <int kCount>
struct alignas(4 * kCount) Words {
  uint32_t at[kCount];
};

template <class T>
KVS_DEVICE T Read(const void* from) {
  return *static_cast<const T*>(from);
}

template <class T>
KVS_DEVICE void Write(T value, void* to) {
  *static_cast<T*>(to) = value;
}

KVS_DEVICE bool IsFinite(float value) { return fabsf(value) < kInfinity; }

KVS_DEVICE int64_t ReadInteger(Type type, const uint8_t* from) {
  return type == Type::kI32 ? Read<int32_t>(from) : Read<int64_t>(from);
}

KVS_DEVICE int64_t IntegerOf(const Tensor& integers, int64_t i, int64_t j = 0) {
  return ReadInteger(integers.type, integers.At(i, j));
}

KVS_DEVICE void WriteInteger(Type type, int64_t value, uint8_t* to) {
  type == Type::kI32 ? Write(static_cast<int32_t>(value), to) : Write(value, to);
}

// Element `index` of a vector of floats or fp8.
KVS_DEVICE float ReadFloat(Type type, const uint8_t* vector, int64_t index = 0) {
  if (type == Type::kF32) return Read<float>(vector + 4 * index);
  if (type == Type::kFp8) return FromFp8(vector[index]);
  const auto bits = Read<uint16_t>(vector + 2 * index);
  return type == Type::kF16 ? WidenF16(bits) : FromBf16(bits);
}

// The low or the high two of four fp8, moved to f16's fields. They are then 2^-8 of their values,
// subnormals too.
KVS_DEVICE uint32_t Fp8PairInF16Fields(uint32_t four, int half) {
  const uint32_t high = PermuteBytes(four, 0, half == 0 ? 0x1404 : 0x3424);
  return (high & 0x80008000) | (high >> 1 & 0x3F803F80);
}

// Rounds as StoreFloat does.
KVS_DEVICE void WriteFloat(Type type, float value, uint8_t* vector, int64_t index = 0) {
  if (type == Type::kF32) return Write(value, vector + 4 * index);
  if (type == Type::kFp8) return Write(ToFp8(value), vector + index);
  const uint32_t pair = type == Type::kF16 ? PackF16(value, 0) : PackBf16(value, 0);
  Write(fabsf(value) <= kInfinity ? static_cast<uint16_t>(pair) : kNanIn16Bits, vector + 2 * index);
}

}  // namespace kvs::gpu
