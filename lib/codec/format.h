// The ways in which a vector can be stored.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

#include "codec/encoding.h"
#include "codec/packed.h"
#include "core/arithmetic.h"
#include "core/numbers.h"
#include "core/status.h"

namespace kvs {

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

inline Status CheckPackedDim(const char* name, int64_t dim, const Format& format) {
  if (format.encoding == Encoding::kFp4 && dim % kFp4Group != 0)
    return Invalid("%s is %d; fp4 needs a multiple of %d", name, dim, kFp4Group);
  if (format.encoding == Encoding::kFp8Latent && (dim % kFp8Group != 0 || dim <= kLatentTail))
    return Invalid("%s is %d; fp8_latent needs a multiple of %d, from 128", name, dim, kFp8Group);
  return OkStatus();
}

}  // namespace kvs
