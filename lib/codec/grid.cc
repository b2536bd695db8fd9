#include "codec/grid.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>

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

std::vector<uint8_t> NearestScalars(const Grid& grid) {
  std::vector<int> codes(grid.levels.size());
  std::iota(codes.begin(), codes.end(), 0);
  std::stable_sort(codes.begin(), codes.end(),
                   [&](int a, int b) { return grid.levels[a] < grid.levels[b]; });
  std::vector<uint8_t> nearest(2 * kScalarSearchReach + 4);
  size_t rank = 0;
  for (int value = -kScalarSearchReach; value <= kScalarSearchReach; ++value) {
    while (rank + 1 < codes.size() &&
           value >= (grid.levels[codes[rank]] + grid.levels[codes[rank + 1]]) * grid.widening) {
      ++rank;
    }
    nearest[value + kScalarSearchReach] = static_cast<uint8_t>(codes[rank]);
  }
  return nearest;
}

std::vector<GridEntry> GridEntries(const Grid& grid, const GridShape& shape) {
  const int count = 1 << shape.table_bits;
  std::vector<GridEntry> entries(count);
  for (int entry = 0; entry < count; ++entry) {
    entries[entry].offset = count - 1 - entry;
    for (int j = 0; j < shape.block_size; ++j) {
      const int level = grid.levels[entry * shape.block_size + j];
      entries[entry].levels[j] = static_cast<int16_t>(level * count);
      entries[entry].offset -= level * level * (grid.widening / 2) * count;
    }
  }
  return entries;
}

}  // namespace

Grid NamedGrid(Encoding named) {
  const FormatRow& row = RowOf(named);
  Grid grid = named == Encoding::kFib8 ? Fib8Curve() : Unfold(row.traits.grid, row.table);
  for (const int level : grid.levels) grid.largest = std::max(grid.largest, std::abs(level));
  grid.widening = std::max<int>(1, std::bit_floor<unsigned>(kWidenedLevel / grid.largest));
  if (row.traits.grid.block_size == 1) {
    grid.nearest_scalars = NearestScalars(grid);
  } else {
    grid.entries = GridEntries(grid, row.traits.grid);
  }
  return grid;
}

}  // namespace kvs
