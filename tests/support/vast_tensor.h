// A tensor that spans more addresses than there is memory. It reads as zeros until it is written.
#ifndef KVSIFT_TESTS_SUPPORT_VAST_TENSOR_H_
#define KVSIFT_TESTS_SUPPORT_VAST_TENSOR_H_

#include "support/tensor.h"

namespace kvsift::test {

class VastTensor {
 public:
  // The first axis has this stride, in elements, and the others are compact.
  VastTensor(Shape shape, int64_t stride, Type type);
  VastTensor(const VastTensor&) = delete;
  VastTensor& operator=(const VastTensor&) = delete;
  ~VastTensor();

  kvs_tensor* get() { return &view_; }
  // Both start at this index of the first axis, and must stay within it.
  void Write(int64_t index, const Array& values);
  Array Read(int64_t index, const Shape& shape) const;
  // Makes any reading of these indexes fault. They must lie on the system's page boundaries.
  void Forbid(int64_t begin, int64_t end);

 private:
  uint8_t* At(int64_t index) const;

  Type type_;
  Shape shape_;
  Shape strides_;
  size_t bytes_;
  kvs_tensor view_{};
};

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_VAST_TENSOR_H_
