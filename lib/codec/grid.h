// The named formats' codebooks, which lie on integer grids so that byte shuffles decode them, and
// the tables with which every device finds the nearest codeword. Levels are scaled by
// 1 / sqrt(size). Symmetries keep the tables small, and cost under 0.25 dB against a free codebook.
#pragma once

#include <cstdint>
#include <vector>

#include "codec/format_table.h"

namespace kvs {

// fib8's 256 levels are too many to shuffle, so they follow a curve in 16-bit arithmetic:
// with x = (code + 1/2) / 128 for a signed code, the level is x * (kFib8Slope + 8192 x^8) / 2.
inline constexpr int16_t kFib8Slope = 10400;

// Below this u.c, the codewords say nothing about the vector and an unbiased scale would explode.
inline constexpr float kLeastDot = 1e-3F;

// Formats with k = 1 look a value up by the floor of twice its widened level, since every boundary
// between two levels is then a whole number. None lies beyond this.
inline constexpr int kScalarSearchReach = 20480;

// With k of 2 or 4, the nearest entry of the table has the largest x.c - |c|^2 / 2, in integers.
// Both terms are multiplied by the number of entries, and the complement of the entry's number
// rides in the offset's low bits, so one maximum finds both.
struct alignas(16) GridEntry {
  int16_t levels[4];
  int32_t offset;
};

struct Grid {
  std::vector<int16_t> levels;  // [N, k]
  int largest = 0;              // The largest magnitude of a level.
  int widening = 0;             // The power of two that brings it near 8,192.
  // If k is 1: the code for each integer from -kScalarSearchReach up, then 3 bytes of padding.
  std::vector<uint8_t> nearest_scalars;
  std::vector<GridEntry> entries;  // If k is above 1.
};

Grid NamedGrid(Encoding named);

}  // namespace kvs
