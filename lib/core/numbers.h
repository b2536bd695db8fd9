// Element types, and scalar conversions between them. Narrowing rounds to nearest, ties to even.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

#include "core/portable.h"

namespace kvs {

static_assert(std::endian::native == std::endian::little, "pages are little-endian");

enum class Type : uint8_t { kF32, kF16, kBf16, kFp8, kU8, kBool, kI32, kI64 };

constexpr int64_t SizeOf(Type type) {
  // A digit for each type, from the right. A GPU would keep an array in slow memory.
  return (0x84111224U >> (4 * static_cast<int>(type))) & 15;
}

constexpr const char* NameOf(Type type) {
  constexpr const char* kNames[] = {"f32", "f16", "bf16", "fp8", "uint8", "bool", "int32", "int64"};
  return kNames[static_cast<int>(type)];
}

constexpr bool IsIndex(Type type) { return type == Type::kI32 || type == Type::kI64; }
constexpr bool IsFloat(Type type) {
  return type == Type::kF32 || type == Type::kF16 || type == Type::kBf16;
}

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kF32Max = std::numeric_limits<float>::max();
inline constexpr float kBf16Max = 0x1.fep127F;
inline constexpr float kF16Max = 65504.0F;
inline constexpr float kF16Overflow = 65536.0F;  // f16's infinity, read as a finite number.
inline constexpr float kFp8Max = 448.0F;
inline constexpr uint16_t kNanIn16Bits = 0x7FC0;  // In both f16 and bf16.
// Each type's exponent field, which is also the bits of its infinity.
inline constexpr int32_t kF32ExponentBits = 0x7F800000;
inline constexpr uint16_t kF16ExponentBits = 0x7C00;
inline constexpr uint16_t kBf16ExponentBits = 0x7F80;

template <class T>
T LoadUnaligned(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

template <class T>
void StoreUnaligned(T value, void* to) {
  std::memcpy(to, &value, sizeof(T));
}

KVS_PORTABLE inline float FromBf16(uint16_t bits) {
  return std::bit_cast<float>(uint32_t{bits} << 16);
}

KVS_PORTABLE inline uint16_t ToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
}

// The magnitude of a small float with that many mantissa bits and that exponent bias.
template <int kMantissa, int kBias>
KVS_PORTABLE float WidenMagnitude(uint32_t bits) {
  constexpr float kSubnormalStep = 1.0F / (1 << (kBias + kMantissa - 1));
  if (bits < (1U << kMantissa)) return static_cast<float>(bits) * kSubnormalStep;
  return std::bit_cast<float>((bits << (23 - kMantissa)) + ((127U - kBias) << 23));
}

// The inverse, for a magnitude within the small float's range.
template <int kMantissa, int kBias>
KVS_PORTABLE uint32_t NarrowMagnitude(float magnitude) {
  constexpr int kDropped = 23 - kMantissa;
  if (magnitude < 1.0F / (1 << (kBias - 1))) {
    return static_cast<uint32_t>(std::rint(magnitude * (1 << (kBias + kMantissa - 1))));
  }
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - ((127U - kBias) << 23);
  return (bits + (1U << (kDropped - 1)) - 1 + ((bits >> kDropped) & 1)) >> kDropped;
}

KVS_PORTABLE inline float FromF16(uint16_t bits) {
  const uint32_t low = bits & 0x7FFFU;
  const float special =
      low == kF16ExponentBits ? kInfinity : std::numeric_limits<float>::quiet_NaN();
  const float magnitude = low >= kF16ExponentBits ? special : WidenMagnitude<10, 15>(low);
  return bits == low ? magnitude : -magnitude;
}

// Overflows to infinity.
KVS_PORTABLE inline uint16_t ToF16(float value) {
  const uint32_t low = NarrowMagnitude<10, 15>(std::fmin(std::fabs(value), kF16Overflow));
  return static_cast<uint16_t>(std::signbit(value) ? low | 0x8000 : low);
}

KVS_PORTABLE inline float FromFp8(uint8_t bits) {
  const uint32_t low = bits & 0x7FU;
  const float magnitude =
      low == 0x7F ? std::numeric_limits<float>::quiet_NaN() : WidenMagnitude<3, 7>(low);
  return bits == low ? magnitude : -magnitude;
}

// Saturates.
KVS_PORTABLE inline uint8_t ToFp8(float value) {
  const uint32_t low = NarrowMagnitude<3, 7>(std::fmin(std::fabs(value), kFp8Max));
  return static_cast<uint8_t>(std::signbit(value) ? low | 0x80 : low);
}

inline int64_t LoadIndex(Type type, const uint8_t* from) {
  return type == Type::kI32 ? LoadUnaligned<int32_t>(from) : LoadUnaligned<int64_t>(from);
}

inline void StoreIndex(Type type, int64_t value, uint8_t* to) {
  type == Type::kI32 ? StoreUnaligned(static_cast<int32_t>(value), to) : StoreUnaligned(value, to);
}

// `type` is a float type or fp8.
inline float LoadFloat(Type type, const uint8_t* from) {
  if (type == Type::kF32) return LoadUnaligned<float>(from);
  if (type == Type::kF16) return FromF16(LoadUnaligned<uint16_t>(from));
  if (type == Type::kBf16) return FromBf16(LoadUnaligned<uint16_t>(from));
  if (type == Type::kFp8) return FromFp8(*from);
  Unreachable();
}

// Only fp8 saturates. In the other types, what is too large becomes infinite and NaN stays NaN.
inline void StoreFloat(Type type, float value, uint8_t* to) {
  if (type == Type::kF32) return StoreUnaligned(value, to);
  if (type == Type::kFp8) return StoreUnaligned(ToFp8(value), to);
  if (std::isnan(value)) return StoreUnaligned(kNanIn16Bits, to);
  if (type == Type::kF16) return StoreUnaligned(ToF16(value), to);
  if (type == Type::kBf16) return StoreUnaligned(ToBf16(value), to);
  Unreachable();
}

}  // namespace kvs
