// The packed formats of DeepSeek's entries. A record is a row of codes, then its scales:
//
//   fp4         dim / 2 bytes of e2m1, even channels in the low half; an exponent for each 32
//   fp8_scaled  dim bytes of e4m3fn; one f32
//   fp8_latent  dim - 64 bytes of e4m3fn, then 64 bf16; an exponent for each 64 of the former,
//               padded with zeros to a multiple of 8
//
// An exponent is a byte e that stands for 2^(e - 127).
#pragma once

#include <algorithm>

#include "codec/encoding.h"
#include "core/arithmetic.h"
#include "core/numbers.h"

namespace kvs {

inline constexpr int kFp4Group = 32;
inline constexpr int kFp8Group = 64;
inline constexpr int kLatentTail = 64;  // The last channels of fp8_latent, which are bf16.
inline constexpr float kFp4Max = 6;

// Twice the value of each code.
inline constexpr int8_t kFp4Doubled[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

struct PackedBytes {
  int64_t codes;
  int64_t scales;
};

constexpr PackedBytes PackedBytesOf(Encoding encoding, int64_t dim) {
  if (encoding == Encoding::kFp4) return {dim / 2, dim / kFp4Group};
  if (encoding == Encoding::kFp8Scaled) return {dim, sizeof(float)};
  if (encoding != Encoding::kFp8Latent) Unreachable();
  return {dim + kLatentTail, RoundUp((dim - kLatentTail) / kFp8Group, 8)};
}

KVS_PORTABLE inline float FromExponent(uint8_t exponent) {
  return std::bit_cast<float>(std::max(uint32_t{exponent} << 23, 1U << 22));
}

// Of the least power of two that is at least `scale`, which is normal.
KVS_PORTABLE inline uint8_t ExponentAbove(float scale) {
  return static_cast<uint8_t>((std::bit_cast<uint32_t>(scale) + 0x7FFFFF) >> 23);
}

// The exponents of groups with that largest magnitude, as DeepSeek computes them.
KVS_PORTABLE inline uint8_t Fp4Exponent(float largest) {
  return ExponentAbove(std::max(largest, kFp4Max * 0x1p-126F) * (1 / kFp4Max));
}
KVS_PORTABLE inline uint8_t Fp8Exponent(float largest) {
  return ExponentAbove(std::max(largest, 1e-4F) * (1 / kFp8Max));
}

// Saturates. Ties go to the even code.
KVS_PORTABLE inline uint8_t ToFp4(float value) {
  const float size = std::fabs(value);
  const int code = int{size > 0.25F} + int{size >= 0.75F} + int{size > 1.25F} + int{size >= 1.75F} +
                   int{size > 2.5F} + int{size >= 3.5F} + int{size > 5};
  return static_cast<uint8_t>(code + static_cast<int>(std::bit_cast<uint32_t>(value) >> 31 << 3));
}

}  // namespace kvs
