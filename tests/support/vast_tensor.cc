#include "support/vast_tensor.h"

#include <sys/mman.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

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
  void* data = mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) throw std::runtime_error("the addresses cannot be reserved");
  view_ = {.data = data,
           .device = {KVS_DEVICE_CPU, 0},
           .ndim = static_cast<int32_t>(shape_.size()),
           .dtype = DtypeOf(type),
           .shape = shape_.data(),
           .strides = strides_.data(),
           .byte_offset = 0};
}

VastTensor::~VastTensor() { munmap(view_.data, bytes_); }

uint8_t* VastTensor::At(int64_t index) const {
  return static_cast<uint8_t*>(view_.data) + index * strides_.front() * view_.dtype.bits / 8;
}

void VastTensor::Write(int64_t index, const Array& values) {
  Tensor compact(values, type_);
  std::ranges::copy(compact.bytes(), At(index));
}

void VastTensor::Forbid(int64_t begin, int64_t end) {
  if (mprotect(At(begin), At(end) - At(begin), PROT_NONE) != 0) {
    throw std::runtime_error("the addresses cannot be protected");
  }
}

Array VastTensor::Read(int64_t index, const Shape& shape) const {
  Tensor compact(shape, type_);
  std::copy_n(At(index), compact.bytes().size(), compact.bytes().begin());
  return compact.Read();
}

}  // namespace kvsift::test
