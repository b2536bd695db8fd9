// Small float formats, worked out from their definitions, and a seeded random source.
#ifndef KVSIFT_TESTS_SUPPORT_NUMBERS_H_
#define KVSIFT_TESTS_SUPPORT_NUMBERS_H_

#include <cstdint>
#include <limits>

namespace kvsift::test {

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

// A sign bit, then an exponent, then a mantissa.
struct FloatFormat {
  int exponent_bits;
  int mantissa_bits;
  uint32_t largest_finite;  // As bits. Greater magnitudes are infinities or NaNs.

  uint32_t sign_bit() const { return 1U << (exponent_bits + mantissa_bits); }
  // Gives NaN for anything that is not finite.
  float Decode(uint32_t bits) const;
  // Rounds to nearest, ties to even. Gives a NaN for anything that is not finite.
  uint32_t Encode(float value) const;
  float Round(float value) const { return Decode(Encode(value)); }
};

inline constexpr FloatFormat kHalf{5, 10, 0x7BFF};
inline constexpr FloatFormat kBfloat{8, 7, 0x7F7F};
inline constexpr FloatFormat kFp8{4, 3, 0x7E};

// SplitMix64. Only Gaussian() depends on the platform's maths library.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  uint64_t Bits();
  // Includes both ends.
  int64_t Between(int64_t low, int64_t high);
  float Gaussian();

 private:
  uint64_t state_;
};

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_NUMBERS_H_
