// Memory in a chosen type and layout, with the kvs_tensor that describes it.
#ifndef KVSIFT_TESTS_SUPPORT_TENSOR_H_
#define KVSIFT_TESTS_SUPPORT_TENSOR_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "kvsift/tensor.h"
#include "support/array.h"
#include "support/device_under_test.h"

namespace kvsift::test {

// Integers are stated as floats, which is exact up to 2^24.
enum class Type { kF32, kF16, kBf16, kFp8, kBytes, kBool, kInt32, kInt64 };

// Compact memory is exactly as large as its elements, so that ASan sees any overrun. The other
// layouts have guard bytes before, between and after the vectors, and use `byte_offset`.
// Head-major swaps the two axes before the last, and transposed reverses all of them.
enum class Layout { kCompact, kPadded, kHeadMajor, kReversedRows, kTransposed };

// On a GPU, the methods copy the bytes to and fro as they need to.
class Tensor {
 public:
  // For an output: every byte is 0xFF, which is a NaN in each float type.
  explicit Tensor(Shape shape, Type type = Type::kF32, Layout layout = Layout::kCompact);
  explicit Tensor(const Array& array, Type type = Type::kF32, Layout layout = Layout::kCompact);
  // Integers of any size, exactly.
  Tensor(Shape shape, const std::vector<int64_t>& integers, Type type);
  Tensor(const Tensor&) = delete;
  Tensor& operator=(const Tensor&) = delete;

  // Mutable, so that a test can spoil the description.
  kvs_tensor* get() const;
  // A GPU sees changes after the next get().
  std::vector<uint8_t>& bytes();

  Array Read() const;
  bool GuardsIntact() const;
  bool Unwritten() const;

 private:
  // Where each vector starts in `bytes_`, in row-major order.
  std::vector<int64_t> VectorOffsets() const;
  int64_t ChannelBytes() const;
  const std::vector<uint8_t>& Fetched() const;

  Type type_;
  Shape shape_;
  Shape strides_;
  mutable std::vector<uint8_t> bytes_;
  std::optional<GpuMemory> copy_;
  mutable bool copy_is_stale_ = true;
  mutable kvs_tensor view_{};
};

kvs_dtype DtypeOf(Type type);

// What rounding an output to this type adds to its relative error: half a unit in the last place.
double RoundingError(Type type);

// The values that a tensor of this type would hold.
Array RoundedTo(Type type, const Array& array);

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_TENSOR_H_
