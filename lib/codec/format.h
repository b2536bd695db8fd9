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

struct Format : FormatTraits {
  constexpr Format() = default;
  constexpr Format(Encoding named)
      : FormatTraits(TraitsOf(named)),
        block_size(grid.block_size),
        codewords(on_grid() ? 1 << grid.code_bits() : 0) {}

  // `type` is a float type or fp8.
  static constexpr Format Of(Type type) {
    for (const FormatRow& row : kFormats) {
      if (row.traits.kind == FormatKind::kElements && row.traits.type() == type)
        return row.traits.encoding;
    }
    Unreachable();
  }
  // `argument` names the text in messages.
  static StatusOr<Format> Parse(std::string_view text, std::string_view argument,
                                bool takes_packed = false);
  static StatusOr<Format> ParseAny(std::string_view text, std::string_view argument) {
    return Parse(text, argument, true);
  }

  constexpr int code_bits() const { return std::bit_width(static_cast<unsigned>(codewords - 1)); }
  // Without the scales.
  constexpr int64_t RowBytes(int64_t dim) const {
    if (packed()) return PackedBytesOf(encoding, dim).codes;
    return fib() ? CeilDiv(dim / block_size * code_bits(), 8) : dim * SizeOf(type());
  }
  std::string name() const;

  bool operator==(const Format&) const = default;

  int block_size = 0;  // FibQuant's k.
  int codewords = 0;   // FibQuant's N.
};

inline Status CheckPackedDim(const char* name, int64_t dim, const Format& format) {
  if (format.encoding == Encoding::kFp4 && dim % kFp4Group != 0)
    return Invalid("%s is %d; fp4 needs a multiple of %d", name, dim, kFp4Group);
  if (format.encoding == Encoding::kFp8Latent && (dim % kFp8Group != 0 || dim <= kLatentTail))
    return Invalid("%s is %d; fp8_latent needs a multiple of %d, from 128", name, dim, kFp8Group);
  return OkStatus();
}

}  // namespace kvs
