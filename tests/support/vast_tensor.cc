#include "support/vast_tensor.h"

#include <algorithm>
#include <utility>

#include "support/system.h"

namespace kvsift::test {

VastTensor::VastTensor(Shape shape, int64_t stride, Type type)
    : type_(type),
      shape_(std::move(shape)),
      strides_(shape_.size(), 1),
      bytes_(shape_.front() * stride * DtypeOf(type).bits / 8) {
  for (size_t axis = shape_.size() - 1; axis > 1; --axis) {
    strides_[axis - 1] = strides_[axis] * shape_[axis];
  }
  strides_.front() = stride;
  view_ = {.data = MapZeros(bytes_),
           .device = {KVS_DEVICE_CPU, 0},
           .ndim = static_cast<int32_t>(shape_.size()),
           .dtype = DtypeOf(type),
           .shape = shape_.data(),
           .strides = strides_.data(),
           .byte_offset = 0};
}

VastTensor::~VastTensor() { Unmap(view_.data, bytes_); }

uint8_t* VastTensor::At(int64_t index) const {
  return static_cast<uint8_t*>(view_.data) + index * strides_.front() * view_.dtype.bits / 8;
}

void VastTensor::Write(int64_t index, const Array& values) {
  Tensor compact(values, type_);
  std::ranges::copy(compact.bytes(), At(index));
}

void VastTensor::Forbid(int64_t begin, int64_t end) {
  SetAccessible(At(begin), At(end) - At(begin), false);
}

Array VastTensor::Read(int64_t index, const Shape& shape) const {
  Tensor compact(shape, type_);
  std::copy_n(At(index), compact.bytes().size(), compact.bytes().begin());
  return compact.Read();
}

}  // namespace kvsift::test
