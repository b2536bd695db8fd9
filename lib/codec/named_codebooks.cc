#include "codec/named_codebooks.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace kvs {
namespace {

// Searches widen levels up to this, which leaves a 16-bit input room for outliers.
constexpr int kWidenedLevel = 8192;

// Every code's codeword: its entry of the table, swapped and signed.
Grid Unfold(const GridShape& shape, const int8_t* table) {
  Grid grid;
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
  Grid grid;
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
  const FormatRow& row = RowOf(named);
  Grid grid = named == Encoding::kFib8 ? Fib8Curve() : Unfold(row.traits.grid, row.table);
  for (const int level : grid.levels) grid.largest = std::max(grid.largest, std::abs(level));
  grid.widening = std::max<int>(1, std::bit_floor<unsigned>(kWidenedLevel / grid.largest));
  return grid;
}

}  // namespace kvs
