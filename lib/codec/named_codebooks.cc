#include "codec/named_codebooks.h"

#include "codec/named_tables.h"

namespace kvs {
namespace {

constexpr float kFib8Unit = 2175.0F;

Grid Unfold(Encoding named, const int8_t* table, float unit, int widening) {
  const GridShape shape = ShapeOf(named);
  Grid grid{{}, unit, widening};
  for (int code = 0; code < (1 << shape.code_bits()); ++code) {
    const int entry = code & ((1 << shape.table_bits) - 1);
    const int swapped = shape.swap ? (code >> shape.table_bits) & 1 : 0;
    for (int i = 0; i < shape.block_size; ++i) {
      const int sign = ((code >> (shape.sign_shift() + i)) & 1) != 0 ? -1 : 1;
      grid.levels.push_back(
          static_cast<int16_t>(sign * table[entry * shape.block_size + (i ^ swapped)]));
    }
  }
  return grid;
}

// Mirrors the kernels' 16-bit multiplies, rounding included.
Grid Fib8Curve() {
  const auto rounded = [](int a, int b) { return (a * b + 0x4000) >> 15; };
  const auto high = [](int a, int b) { return (a * b) >> 16; };
  Grid grid{{}, kFib8Unit, 1};
  for (int code = 0; code < 256; ++code) {
    const int x = (code < 128 ? code : code - 256) * 256 + 128;
    const int square = rounded(x, x);
    const int fourth = high(square, square);
    grid.levels.push_back(static_cast<int16_t>(high(x, kFib8Slope + rounded(fourth, fourth))));
  }
  return grid;
}

}  // namespace

Grid NamedGrid(Encoding named) {
  switch (named) {
    case Encoding::kFib1:
      return Unfold(named, kFib1Table, kFib1Unit, 128);
    case Encoding::kFib2:
      return Unfold(named, kFib2Table, kFib2Unit, 128);
    case Encoding::kFib3:
      return Unfold(named, kFib3Table, kFib3Unit, 128);
    case Encoding::kFib4:
      return Unfold(named, kFib4Table, kFib4Unit, 128);
    case Encoding::kFib5:
      return Unfold(named, kFib5Table, kFib5Unit, 128);
    case Encoding::kFib6:
      return Unfold(named, kFib6Table, kFib6Unit, 64);
    default:
      return Fib8Curve();
  }
}

}  // namespace kvs
