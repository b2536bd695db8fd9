// The limits of the formats, and how codes are chosen and packed. GPU kernels read this too.
//
// Named FibQuant formats give the same bytes on every device, and tests pin them. So these steps
// are part of the format. All are in f32, sums run in order of index, and no multiply is fused with
// an add.
//   1. Divide the vector by the power of two at or below its largest magnitude. If that is below
//      2^-100, the vector is zero and its scale is 0. Otherwise divide by its length.
//   2. Rotate it to get u: signs times 1 / sqrt(size), butterflies at strides 1, 2, 4 and so on,
//      then the Hartley sums. See rotation.h.
//   3. Scale u to a fixed point in which the largest level is near 8,192. With k of 2 or 4, round
//      to integers and take the nearest codeword in integer arithmetic; ties go to the lower entry.
//      With k of 1, take the nearest level; ties go up. format_table.h gives each code's bits.
//   4. For keys, repeat step 3 with the other kGains, and keep the codes with the best cosine.
//   5. Round the scale, by its ScaleRule, to bf16. Pages take the unbiased one, since with the
//      plain norm decoded vectors are short and every score shrinks.
// Codes are packed least significant bit first, and each vector is padded to a whole byte.
#pragma once

#include <cstdint>

#include "codec/format_table.h"

namespace kvs {

inline constexpr int kMaxBlockSize = 256;
inline constexpr int kMaxCodewords = 65536;

inline constexpr int64_t kMaxCodecDim = 16384;
inline constexpr int64_t kScaleBytes = 2;  // bf16

// The largest magnitude that a layer takes, if its unsealed pages have that encoding.
constexpr float LargestInPage(Encoding unsealed) {
  return unsealed == Encoding::kF16 ? kF16Max : kMaxEncodable;
}

// With u the rotated unit vector and c its codewords.
enum class ScaleRule : uint8_t {
  kNorm,          // |x|
  kUnbiased,      // |x| / (u.c)
  kLeastSquares,  // |x| (u.c) / |c|^2
};

// How to choose codes and a scale. Decoding does not depend on it.
struct EncodeRule {
  ScaleRule scale = ScaleRule::kNorm;
  bool search_gains = false;
};

inline constexpr EncodeRule kIndexRule{ScaleRule::kLeastSquares, false};
inline constexpr EncodeRule kEntryRule{ScaleRule::kUnbiased, true};

// In the order tried; a later gain must have a strictly better cosine.
inline constexpr float kGains[] = {1.0F, 0.93F, 1.07F};

// Reads code `index` of a row of codes packed least significant bit first. Its bytes are
// `stride` apart.
constexpr uint32_t UnpackCode(const uint8_t* row, int64_t index, int bits, int64_t stride = 1) {
  const int64_t first = index * bits;
  uint32_t window = 0;
  for (int64_t byte = (first + bits - 1) / 8; byte >= first / 8; --byte) {
    window = window << 8 | row[byte * stride];
  }
  return (window >> (first % 8)) & ((1U << bits) - 1);
}

}  // namespace kvs
