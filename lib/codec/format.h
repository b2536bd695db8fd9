// The ways in which a vector can be stored.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/arithmetic.h"
#include "core/numbers.h"
#include "core/status.h"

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

struct Format {
  Encoding encoding = Encoding::kF32;
  int block_size = 0;  // FibQuant's k.
  int codewords = 0;   // FibQuant's N.

  static constexpr Format Of(Type type) { return {static_cast<Encoding>(type)}; }
  // `argument` names the text in messages.
  static StatusOr<Format> Parse(std::string_view text, std::string_view argument);
  // The same, but it takes the packed formats too.
  static StatusOr<Format> ParseAny(std::string_view text, std::string_view argument);

  constexpr bool fib() const { return encoding >= Encoding::kFib1 && !packed(); }
  constexpr bool packed() const { return encoding >= Encoding::kFp4; }
  // Whether a page encodes it with scales, and so only once the page is sealed.
  constexpr bool compressed() const { return encoding >= Encoding::kFp8; }
  // Not for FibQuant or a packed format.
  constexpr Type type() const { return static_cast<Type>(encoding); }
  constexpr int code_bits() const { return std::bit_width(static_cast<unsigned>(codewords - 1)); }
  // Without the scales.
  constexpr int64_t RowBytes(int64_t dim) const {
    if (encoding == Encoding::kFp4) return dim / 2;
    if (packed()) return encoding == Encoding::kFp8Latent ? dim + kLatentTail : dim;
    return fib() ? CeilDiv(dim / block_size * code_bits(), 8) : dim * SizeOf(type());
  }
  std::string name() const;

  bool operator==(const Format&) const = default;
};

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
inline uint32_t UnpackCode(const uint8_t* row, int64_t index, int bits) {
  const int64_t first = index * bits;
  uint32_t window = 0;
  for (int64_t byte = (first + bits - 1) / 8; byte >= first / 8; --byte) {
    window = window << 8 | row[byte];
  }
  return (window >> (first % 8)) & ((1U << bits) - 1);
}

}  // namespace kvs
