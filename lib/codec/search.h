// The tables with which every device finds a named format's nearest codeword.
#pragma once

#include <cstdint>
#include <vector>

namespace kvs {

struct Codec;

// Below this u.c, the codewords say nothing about the vector and an unbiased scale would explode.
inline constexpr float kLeastDot = 1e-3F;

// Formats with k = 1 look a value up by the floor of twice its widened level, since every boundary
// between two levels is then a whole number. None lies beyond this.
inline constexpr int kScalarSearchReach = 20480;

// The code for each integer from -kScalarSearchReach up, then 3 bytes of padding.
std::vector<uint8_t> NearestScalars(const Codec& codec);

// With k of 2 or 4, the nearest entry of the table has the largest x.c - |c|^2 / 2, in integers.
// Both terms are multiplied by the number of entries, and the complement of the entry's number
// rides in the offset's low bits, so one maximum finds both.
struct alignas(16) GridEntry {
  int16_t levels[4];
  int32_t offset;
};

std::vector<GridEntry> GridEntries(const Codec& codec);

}  // namespace kvs
