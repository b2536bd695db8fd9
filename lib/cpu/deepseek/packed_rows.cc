#include "cpu/deepseek/entries.h"

#include <algorithm>

namespace kvs::cpu {
namespace {

// Magnitudes order as their bits do, and compilers vectorise a maximum of integers.
float LargestMagnitude(std::span<const float> values) {
  int32_t largest = 0;
  for (const float value : values)
    largest = std::max(largest, std::bit_cast<int32_t>(value) & 0x7FFFFFFF);
  return std::bit_cast<float>(largest);
}

void ScaleGroup(std::span<float> values, float factor) {
  for (float& value : values) value *= factor;
}

// Divides the group by its scale, and returns the scale's exponent.
uint8_t NormaliseGroup(std::span<float> values, uint8_t (*exponent_of)(float)) {
  const uint8_t exponent = exponent_of(LargestMagnitude(values));
  ScaleGroup(values, 1 / FromExponent(exponent));
  return exponent;
}

void PackFp4(float* values, int64_t dim, uint8_t* codes, uint8_t* scales) {
  for (int64_t first = 0; first < dim; first += kFp4Group) {
    *scales++ = NormaliseGroup({values + first, kFp4Group}, Fp4Exponent);
    uint8_t halves[kFp4Group];
    for (int i = 0; i < kFp4Group; ++i) halves[i] = ToFp4(values[first + i]);
    for (int i = 0; i < kFp4Group; i += 2)
      *codes++ = static_cast<uint8_t>(halves[i] | halves[i + 1] << 4);
  }
}

}  // namespace

void PackRow(const Kernels& kernels, const Codec& codec, float* values, uint8_t* codes,
             uint8_t* scales) {
  const int64_t dim = codec.dim;
  if (codec.format.encoding == Encoding::kFp4) return PackFp4(values, dim, codes, scales);
  if (codec.format.encoding == Encoding::kFp8Scaled) {
    StoreUnaligned(FromExponent(NormaliseGroup({values, values + dim}, Fp8Exponent)), scales);
    return kernels.narrow(Type::kFp8, values, dim, codes);
  }
  if (codec.format.encoding != Encoding::kFp8Latent) Unreachable();
  const int64_t body = dim - kLatentTail;
  std::fill_n(scales, codec.scale_bytes(), 0);
  for (int64_t first = 0; first < body; first += kFp8Group)
    *scales++ = NormaliseGroup({values + first, kFp8Group}, Fp8Exponent);
  kernels.narrow(Type::kFp8, values, body, codes);
  kernels.narrow(Type::kBf16, values + body, kLatentTail, codes + body);
}

}  // namespace kvs::cpu
