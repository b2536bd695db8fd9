#include "codec/search.h"

#include <algorithm>
#include <numeric>

#include "codec/codec.h"

namespace kvs {

std::vector<uint8_t> NearestScalars(const Codec& codec) {
  const Grid& grid = codec.grid;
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

std::vector<GridEntry> GridEntries(const Codec& codec) {
  const GridShape shape = codec.format.grid;
  const int count = 1 << shape.table_bits;
  std::vector<GridEntry> entries(count);
  for (int entry = 0; entry < count; ++entry) {
    entries[entry].offset = count - 1 - entry;
    for (int j = 0; j < shape.block_size; ++j) {
      const int level = codec.grid.levels[entry * shape.block_size + j];
      entries[entry].levels[j] = static_cast<int16_t>(level * count);
      entries[entry].offset -= level * level * (codec.grid.widening / 2) * count;
    }
  }
  return entries;
}

}  // namespace kvs
