// The one table of formats, for the host and the GPU. A GPU kernel cannot index it at run time: it
// reads the traits that its CodecView carries, or looks one up in a constant expression.
#pragma once

#include <cstdint>
#include <iterator>

#include "codec/named_tables.h"
#include "core/numbers.h"

namespace kvs {

// Names a row of kFormats. The numbers are never stored.
enum class Encoding : uint8_t {
  kF32,
  kF16,
  kBf16,
  kFp8,
  kFib8,
  kFib6,
  kFib5,
  kFib4,
  kFib3,
  kFib2,
  kFib1,
  kFibTrained,
  kFp4,
  kFp8Scaled,
  kFp8Latent,
};

enum class FormatKind : uint8_t {
  kElements,  // A row is an array of one Type.
  kGrid,      // FibQuant with a named codebook, which lies on an integer grid.
  kTrained,   // FibQuant with a codebook that is trained when the codec is made.
  kPacked,    // Only for entries and codecs. See packed.h.
};

// How a grid's code, of at most 8 bits, selects its codeword. From the lowest bit: an index into a
// table, an optional bit that swaps the pair, and optionally one sign bit for each of the k values.
struct GridShape {
  int block_size = 0;  // k, which is 1, 2 or 4.
  int table_bits = 0;
  bool swap = false;
  bool signs = false;

  constexpr int sign_shift() const { return table_bits + (swap ? 1 : 0); }
  constexpr int code_bits() const { return sign_shift() + (signs ? block_size : 0); }
  constexpr bool operator==(const GridShape&) const = default;
};

struct FormatTraits {
  constexpr bool on_grid() const { return kind == FormatKind::kGrid; }
  constexpr bool fib() const { return on_grid() || kind == FormatKind::kTrained; }
  constexpr bool packed() const { return kind == FormatKind::kPacked; }
  // Whether a page encodes it with scales, and so only once the page is sealed.
  constexpr bool compressed() const { return !IsFloat(element); }
  // The type of a row's elements, or uint8 for a row of codes.
  constexpr Type type() const { return element; }
  constexpr bool operator==(const FormatTraits&) const = default;

  Encoding encoding = Encoding::kF32;
  FormatKind kind = FormatKind::kElements;
  Type element = Type::kF32;
  GridShape grid{};
};

// Whether the fast kernels read the grid. They need two codes to lie within two bytes, and eight
// channels to be whole bytes. Any other grid runs on the general kernels, as fib(k,N) does.
constexpr bool IsTunedGrid(const FormatTraits& format) {
  const int bits = format.grid.code_bits();
  return format.on_grid() && bits >= 4 && bits != 7 && bits % format.grid.block_size == 0;
}

// Above this, a norm or a scale could overflow. Vectors wholly below its inverse encode as zero.
inline constexpr float kMaxEncodable = 0x1p100F;

struct FormatRow {
  const char* name;
  FormatTraits traits;
  float largest = kMaxEncodable;  // The largest magnitude that a codec encodes.
  float unit = 0;                 // A grid's levels in one standard deviation of a rotated value.
  const int8_t* table = nullptr;  // A grid's [2^table_bits, k] levels; null for fib8's curve.
};

constexpr FormatRow ElementRow(Encoding encoding, Type type, float largest) {
  return {NameOf(type), {encoding, FormatKind::kElements, type}, largest};
}
constexpr FormatRow GridRow(const char* name, Encoding encoding, GridShape shape, float unit,
                            const int8_t* table) {
  return {name, {encoding, FormatKind::kGrid, Type::kU8, shape}, kMaxEncodable, unit, table};
}

inline constexpr FormatRow kFormats[] = {
    ElementRow(Encoding::kF32, Type::kF32, kF32Max),
    ElementRow(Encoding::kF16, Type::kF16, kF16Max),
    ElementRow(Encoding::kBf16, Type::kBf16, kBf16Max),
    ElementRow(Encoding::kFp8, Type::kFp8, kFp8Max),
    GridRow("fib8", Encoding::kFib8, {1, 8, false, false}, 2175, nullptr),
    GridRow("fib6", Encoding::kFib6, {1, 5, false, true}, kFib6Unit, kFib6Table),
    GridRow("fib5", Encoding::kFib5, {1, 5, false, false}, kFib5Unit, kFib5Table),
    GridRow("fib4", Encoding::kFib4, {2, 5, true, true}, kFib4Unit, kFib4Table),
    GridRow("fib3", Encoding::kFib3, {2, 4, false, true}, kFib3Unit, kFib3Table),
    GridRow("fib2", Encoding::kFib2, {4, 4, false, true}, kFib2Unit, kFib2Table),
    GridRow("fib1", Encoding::kFib1, {4, 4, false, false}, kFib1Unit, kFib1Table),
    {"fib(k,N)", {Encoding::kFibTrained, FormatKind::kTrained, Type::kU8}},
    {"fp4", {Encoding::kFp4, FormatKind::kPacked, Type::kU8}},
    {"fp8_scaled", {Encoding::kFp8Scaled, FormatKind::kPacked, Type::kU8}},
    {"fp8_latent", {Encoding::kFp8Latent, FormatKind::kPacked, Type::kU8}},
};

constexpr const FormatRow& RowOf(Encoding encoding) { return kFormats[static_cast<int>(encoding)]; }
constexpr const FormatTraits& TraitsOf(Encoding encoding) { return RowOf(encoding).traits; }

// Calls body(Constant<encoding>()). The body is compiled for the formats whose traits satisfy
// kTakes, and `encoding` must be one of them.
template <auto kTakes, int kRow = 0, class Body>
KVS_PORTABLE_INLINE void WithEncoding(Encoding encoding, const Body& body) {
  if constexpr (kRow < std::ssize(kFormats)) {
    constexpr Encoding kEncoding = kFormats[kRow].traits.encoding;
    static_assert(static_cast<int>(kEncoding) == kRow, "kFormats must be in the order of Encoding");
    if constexpr (kTakes(TraitsOf(kEncoding))) {
      if (encoding == kEncoding) return body(Constant<kEncoding>());
    }
    WithEncoding<kTakes, kRow + 1>(encoding, body);
  } else {
    Unreachable();
  }
}

}  // namespace kvs
