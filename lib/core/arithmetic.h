// Integer helpers for sizes.
#pragma once

#include <cstdint>
#include <limits>

#include "core/portable.h"

namespace kvs {

inline constexpr int64_t kInt64Max = std::numeric_limits<int64_t>::max();

constexpr int64_t CeilDiv(int64_t value, int64_t step) { return (value + step - 1) / step; }
constexpr int64_t RoundUp(int64_t value, int64_t step) { return CeilDiv(value, step) * step; }
constexpr int64_t RoundDown(int64_t value, int64_t step) { return value / step * step; }

// For sizes that a caller chose. An overflow sticks at kInt64Max, which fails any limit's check.
// Operands are not negative.
constexpr int64_t SaturatingAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  return KVS_ADD_OVERFLOWS(a, b, &sum) ? kInt64Max : sum;
}

constexpr int64_t SaturatingMul(int64_t a, int64_t b) {
  int64_t product = 0;
  return KVS_MUL_OVERFLOWS(a, b, &product) ? kInt64Max : product;
}

}  // namespace kvs
