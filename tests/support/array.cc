#include "support/array.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <utility>

namespace kvsift::test {

Array::Array(Shape sizes, float fill)
    : shape(std::move(sizes)),
      data(std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>()), fill) {}

std::span<float> Array::Vector(int64_t row, int64_t head) {
  return std::span(data).subspan((row * heads() + head) * dim(), dim());
}

std::span<const float> Array::Vector(int64_t row, int64_t head) const {
  return std::span(data).subspan((row * heads() + head) * dim(), dim());
}

Array Array::Rows(int64_t begin, int64_t end) const {
  Array part;
  part.shape = shape;
  part.shape.front() = end - begin;
  const int64_t width = heads() * dim();
  part.data.assign(data.begin() + begin * width, data.begin() + end * width);
  return part;
}

Array Array::FirstChannels(int64_t count) const {
  Array part({rows(), heads(), count});
  for (int64_t row = 0; row < rows(); ++row) {
    for (int64_t head = 0; head < heads(); ++head) {
      std::copy_n(Vector(row, head).begin(), count, part.Vector(row, head).begin());
    }
  }
  return part;
}

Array Array::Rounded(const FloatFormat& format) const {
  Array rounded = *this;
  for (float& value : rounded.data) value = format.Round(value);
  return rounded;
}

Array Array::Scaled(float factor) const {
  Array scaled = *this;
  for (float& value : scaled.data) value *= factor;
  return scaled;
}

void Array::Extend(const Array& more) {
  if (shape.empty()) {
    *this = more;
    return;
  }
  shape.front() += more.rows();
  data.insert(data.end(), more.data.begin(), more.data.end());
}

Array Gaussian(const Shape& shape, Random& random) {
  Array array(shape);
  for (float& value : array.data) value = random.Gaussian();
  return array;
}

Array ConstantRows(const std::vector<float>& values, int64_t dim) {
  Array array({std::ssize(values), 1, dim});
  for (int64_t row = 0; row < array.rows(); ++row) {
    for (float& value : array.Vector(row)) value = values[row];
  }
  return array;
}

Array CountingRows(int64_t count, int64_t dim) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0.0F);
  return ConstantRows(values, dim);
}

double Dot(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += static_cast<double>(a[i]) * b[i];
  return sum;
}

double RelativeError(const Array& actual, const Array& expected) {
  if (actual.shape != expected.shape) return std::numeric_limits<double>::quiet_NaN();
  double error = 0;
  for (size_t i = 0; i < actual.data.size(); ++i) {
    const double difference = static_cast<double>(actual.data[i]) - expected.data[i];
    error += difference * difference;
  }
  return error == 0 ? 0 : std::sqrt(error / Dot(expected.data, expected.data));
}

testing::AssertionResult Identical(const Array& actual, const Array& expected) {
  if (actual.shape != expected.shape) {
    return testing::AssertionFailure() << "shape " << testing::PrintToString(actual.shape)
                                       << ", expected " << testing::PrintToString(expected.shape);
  }
  const auto [got, wanted] = std::ranges::mismatch(actual.data, expected.data);
  if (got == actual.data.end()) return testing::AssertionSuccess();
  const int64_t index = got - actual.data.begin();
  const int64_t width = actual.heads() * actual.dim();
  return testing::AssertionFailure() << "row " << index / width << ", element " << index % width
                                     << " is " << *got << ", expected " << *wanted;
}

testing::AssertionResult AllNear(const Array& actual, double expected, double tolerance) {
  if (actual.data.empty()) return testing::AssertionFailure() << "no elements";
  for (size_t i = 0; i < actual.data.size(); ++i) {
    if (actual.data[i] == expected || std::fabs(actual.data[i] - expected) <= tolerance) continue;
    return testing::AssertionFailure() << "element " << i << " is " << actual.data[i]
                                       << ", expected " << expected << " within " << tolerance;
  }
  return testing::AssertionSuccess();
}

}  // namespace kvsift::test
