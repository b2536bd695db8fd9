// The named formats' codebooks, which lie on integer grids so that byte shuffles decode them.
#pragma once

#include <cstdint>
#include <vector>

#include "codec/format.h"

namespace kvs {

// fib8's 256 levels are too many to shuffle, so they follow a curve in 16-bit arithmetic:
// with x = (code + 1/2) / 128 for a signed code, the level is x * (kFib8Slope + 8192 x^8) / 2.
inline constexpr int16_t kFib8Slope = 10400;

struct Grid {
  std::vector<int16_t> levels;  // [N, k]
  int widening = 0;             // The power of two that brings the largest level near 8,192.
  int largest = 0;              // Of the levels' magnitudes.
};

Grid NamedGrid(Encoding named);

}  // namespace kvs
