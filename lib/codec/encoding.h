// The kinds of code, and how codes are chosen and packed. GPU kernels read this too.
#pragma once

#include <cstdint>

namespace kvs {

// The first four are numbered as in Type.
enum class Encoding : uint8_t {
  kF32,
  kF16,
  kBf16,
  kFp8,
  kFib1,
  kFib2,
  kFib3,
  kFib4,
  kFib5,
  kFib6,
  kFib8,
  kFibTrained,  // fib(k,N)
  // The packed formats, which only entries and codecs have. See packed.h.
  kFp4,
  kFp8Scaled,
  kFp8Latent,
};

inline constexpr int kMaxBlockSize = 256;
inline constexpr int kMaxCodewords = 65536;
inline constexpr int kLatentTail = 64;  // The last channels of fp8_latent, which are bf16.

inline constexpr int64_t kMaxCodecDim = 16384;
inline constexpr int64_t kScaleBytes = 2;  // bf16

// Above this, a norm or a scale could overflow. Vectors wholly below its inverse encode as zero.
inline constexpr float kMaxEncodable = 0x1p100F;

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

// How a named format's code selects its codeword. From the lowest bit: an index into a table, an
// optional bit that swaps the pair, and optionally one sign bit for each of the k values.
struct GridShape {
  int block_size;
  int table_bits;
  bool swap;
  bool signs;

  constexpr int sign_shift() const { return table_bits + (swap ? 1 : 0); }
  constexpr int code_bits() const { return sign_shift() + (signs ? block_size : 0); }
};

constexpr GridShape ShapeOf(Encoding named) {
  constexpr GridShape kShapes[] = {
      {4, 4, false, false}, {4, 4, false, true}, {2, 4, false, true},  {2, 5, true, true},
      {1, 5, false, false}, {1, 5, false, true}, {1, 8, false, false},
  };
  return kShapes[static_cast<int>(named) - static_cast<int>(Encoding::kFib1)];
}

// Reads code `index` of a row of codes packed least significant bit first.
constexpr uint32_t UnpackCode(const uint8_t* row, int64_t index, int bits) {
  const int64_t first = index * bits;
  uint32_t window = 0;
  for (int64_t byte = (first + bits - 1) / 8; byte >= first / 8; --byte) {
    window = window << 8 | row[byte];
  }
  return (window >> (first % 8)) & ((1U << bits) - 1);
}

}  // namespace kvs
