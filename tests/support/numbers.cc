#include "support/numbers.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace kvsift::test {

float FloatFormat::Decode(uint32_t bits) const {
  const uint32_t magnitude = bits & (sign_bit() - 1);
  if (magnitude > largest_finite) return std::numeric_limits<float>::quiet_NaN();
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const int exponent = static_cast<int>(magnitude >> mantissa_bits);
  const uint32_t hidden_one = 1U << mantissa_bits;
  const uint32_t steps = (magnitude & (hidden_one - 1)) + (exponent > 0 ? hidden_one : 0);
  const double value = std::ldexp(steps, std::max(exponent, 1) - bias - mantissa_bits);
  return static_cast<float>((bits & sign_bit()) != 0 ? -value : value);
}

uint32_t FloatFormat::Encode(float value) const {
  if (!std::isfinite(value)) return sign_bit() - 1;
  const uint32_t sign = std::signbit(value) ? sign_bit() : 0;
  if (value == 0) return sign;
  const int least_exponent = 2 - (1 << (exponent_bits - 1));
  const double magnitude = std::fabs(static_cast<double>(value));
  const int exponent = std::max(std::ilogb(magnitude), least_exponent);
  // The hidden one, and any carry out of the mantissa, add into the exponent's field.
  const double steps = std::nearbyint(std::ldexp(magnitude, mantissa_bits - exponent));
  return sign | ((static_cast<uint32_t>(exponent - least_exponent) << mantissa_bits) +
                 static_cast<uint32_t>(steps));
}

uint64_t Random::Bits() {
  uint64_t mixed = state_ += 0x9E3779B97F4A7C15ULL;
  mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9ULL;
  mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EBULL;
  return mixed ^ (mixed >> 31);
}

int64_t Random::Between(int64_t low, int64_t high) {
  return low + static_cast<int64_t>(Bits() % static_cast<uint64_t>(high - low + 1));
}

float Random::Gaussian() {
  const uint64_t bits = Bits();
  const float tail = static_cast<float>((bits >> 40) + 1) * 0x1p-24F;
  const float turn = static_cast<float>(bits & 0xFFFFFF) * 0x1p-24F;
  return std::sqrt(-2 * std::log(tail)) * std::cos(2 * std::numbers::pi_v<float> * turn);
}

}  // namespace kvsift::test
