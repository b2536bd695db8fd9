// Dense float arrays with value semantics, in which tests state inputs and expectations.
#ifndef KVSIFT_TESTS_SUPPORT_ARRAY_H_
#define KVSIFT_TESTS_SUPPORT_ARRAY_H_

#include <gtest/gtest.h>

#include <cstdint>
#include <span>
#include <vector>

#include "support/numbers.h"

namespace kvsift::test {

using Shape = std::vector<int64_t>;

// Row-major `[rows, dim]` or `[rows, heads, dim]`.
struct Array {
  Array() = default;
  explicit Array(Shape sizes, float fill = 0);

  int64_t rows() const { return shape.front(); }
  int64_t heads() const { return shape.size() == 3 ? shape[1] : 1; }
  int64_t dim() const { return shape.back(); }

  std::span<float> Vector(int64_t row, int64_t head = 0);
  std::span<const float> Vector(int64_t row, int64_t head = 0) const;
  Array Rows(int64_t begin, int64_t end) const;
  Array FirstChannels(int64_t count) const;
  Array Rounded(const FloatFormat& format) const;
  Array Scaled(float factor) const;
  // A default-constructed array takes the shape of the first rows that it is given.
  void Extend(const Array& more);

  Shape shape;
  std::vector<float> data;
};

Array Gaussian(const Shape& shape, Random& random);
// `[values.size(), 1, dim]`, each row filled with its value.
Array ConstantRows(const std::vector<float>& values, int64_t dim);
// `[count, 1, dim]`, row j filled with j.
Array CountingRows(int64_t count, int64_t dim);

double Dot(std::span<const float> a, std::span<const float> b);
// |actual - expected| / |expected| in the L2 norm. NaN, which fails every bound, if either has one.
double RelativeError(const Array& actual, const Array& expected);
// The same shape and equal elements.
testing::AssertionResult Identical(const Array& actual, const Array& expected);
testing::AssertionResult AllNear(const Array& actual, double expected, double tolerance);

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_ARRAY_H_
