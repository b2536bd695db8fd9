// How a draw stores a row's weight of a token: as one byte, kTopByte + 8 * log2(weight / 2^max),
// with the `max` of the span's SpanWeight. Four rows share a word, the first in its lowest byte.
#pragma once

namespace kvs::cpu {

inline constexpr int kTopByte = 254;
inline constexpr int kLeastByte = 8;  // Lower ones would be subnormal. Missing rows have it too.

// Shifted by this into a float's exponent, a byte gives weight / kByteUnit, to within 6% (a
// piecewise linear exp2).
inline constexpr int kByteShift = 20;
inline constexpr float kByteUnit = 0x1p96F / 1.75F;

// A `max` beyond this leaves a float too few bits for the eighths.
inline constexpr float kHugeScore = 0x1p17F;

}  // namespace kvs::cpu
