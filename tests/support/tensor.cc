#include "support/tensor.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

namespace kvsift::test {
namespace {

constexpr uint8_t kGuardByte = 0xFF;
// Odd counts, so that vectors are aligned to no more than their elements.
constexpr int64_t kMarginElements = 33;
constexpr int64_t kGapElements = 3;

int64_t SizeOf(Type type) { return DtypeOf(type).bits / 8; }

const FloatFormat& ShortFormat(Type type) {
  if (type == Type::kFp8) return kFp8;
  return type == Type::kF16 ? kHalf : kBfloat;
}

bool IsShortFloat(Type type) {
  return type == Type::kF16 || type == Type::kBf16 || type == Type::kFp8;
}

int64_t ToBits(Type type, float value) {
  if (type == Type::kF32) return std::bit_cast<uint32_t>(value);
  if (!IsShortFloat(type)) return static_cast<int64_t>(value);
  const FloatFormat& format = ShortFormat(type);
  if (!std::isinf(value)) return format.Encode(value);
  return (value < 0 ? format.sign_bit() : 0) | (format.largest_finite + 1);
}

float FromBits(Type type, int64_t bits) {
  if (type == Type::kF32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (IsShortFloat(type)) return ShortFormat(type).Decode(static_cast<uint32_t>(bits));
  return static_cast<float>(type == Type::kInt32 ? static_cast<int32_t>(bits) : bits);
}

void StoreVector(Type type, const float* values, int64_t count, uint8_t* target, int64_t step) {
  const int64_t size = SizeOf(type);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t bits = ToBits(type, values[i]);
    std::memcpy(target + i * step, &bits, size);
  }
}

void LoadVector(Type type, const uint8_t* source, int64_t step, int64_t count, float* values) {
  const int64_t size = SizeOf(type);
  for (int64_t i = 0; i < count; ++i) {
    int64_t bits = 0;
    std::memcpy(&bits, source + i * step, size);
    values[i] = FromBits(type, bits);
  }
}

bool AllGuardBytes(const std::vector<uint8_t>& bytes) {
  return bytes.empty() ||
         (bytes.front() == kGuardByte && std::equal(bytes.begin() + 1, bytes.end(), bytes.begin()));
}

}  // namespace

Tensor::Tensor(Shape shape, Type type, Layout layout)
    : type_(type), shape_(std::move(shape)), strides_(shape_.size()) {
  const bool guarded = layout != Layout::kCompact;
  std::vector<size_t> inner_to_outer(shape_.size());
  std::iota(inner_to_outer.rbegin(), inner_to_outer.rend(), 0);
  if (layout == Layout::kHeadMajor && shape_.size() >= 3)
    std::swap(inner_to_outer[1], inner_to_outer[2]);
  if (layout == Layout::kTransposed) std::ranges::reverse(inner_to_outer);
  int64_t extent = 1;
  for (const size_t axis : inner_to_outer) {
    strides_[axis] = extent;
    extent = extent * shape_[axis] + (guarded ? kGapElements : 0);
  }
  int64_t origin = guarded ? kMarginElements : 0;
  bytes_.assign((extent + 2 * origin) * SizeOf(type), kGuardByte);
  if (layout == Layout::kReversedRows && shape_.size() > 1 && shape_.front() > 0) {
    origin += (shape_.front() - 1) * strides_.front();
    strides_.front() = -strides_.front();
  }
  if (GpuUnderTest() != nullptr) copy_.emplace(std::ssize(bytes_));
  view_ = {.data = copy_ ? copy_->data() : bytes_.data(),
           .device = copy_ ? copy_->device() : kvs_device{KVS_DEVICE_CPU, 0},
           .ndim = static_cast<int32_t>(shape_.size()),
           .dtype = DtypeOf(type),
           .shape = shape_.data(),
           .strides = guarded ? strides_.data() : nullptr,
           .byte_offset = static_cast<uint64_t>(origin * SizeOf(type))};
}

Tensor::Tensor(const Array& array, Type type, Layout layout) : Tensor(array.shape, type, layout) {
  const float* values = array.data.data();
  for (const int64_t offset : VectorOffsets()) {
    StoreVector(type_, values, shape_.back(), &bytes_[offset], ChannelBytes());
    values += shape_.back();
  }
}

Tensor::Tensor(Shape shape, const std::vector<int64_t>& integers, Type type)
    : Tensor(std::move(shape), type) {
  for (size_t i = 0; i < integers.size(); ++i) {
    std::memcpy(&bytes_.at(i * SizeOf(type)), &integers[i], SizeOf(type));
  }
}

kvs_tensor* Tensor::get() const {
  if (copy_ && std::exchange(copy_is_stale_, false)) copy_->Upload(bytes_);
  return &view_;
}

std::vector<uint8_t>& Tensor::bytes() {
  Fetched();
  copy_is_stale_ = true;
  return bytes_;
}

const std::vector<uint8_t>& Tensor::Fetched() const {
  if (copy_ && !copy_is_stale_) copy_->Download(bytes_);
  return bytes_;
}

int64_t Tensor::ChannelBytes() const { return strides_.back() * SizeOf(type_); }

std::vector<int64_t> Tensor::VectorOffsets() const {
  if (shape_.back() == 0) return {};
  std::vector<int64_t> offsets = {static_cast<int64_t>(view_.byte_offset)};
  for (size_t axis = 0; axis + 1 < shape_.size(); ++axis) {
    const int64_t step = strides_[axis] * SizeOf(type_);
    std::vector<int64_t> finer;
    finer.reserve(offsets.size() * shape_[axis]);
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < shape_[axis]; ++i) finer.push_back(offset + i * step);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

Array Tensor::Read() const {
  Fetched();
  Array array(shape_);
  float* values = array.data.data();
  for (const int64_t offset : VectorOffsets()) {
    LoadVector(type_, &bytes_[offset], ChannelBytes(), shape_.back(), values);
    values += shape_.back();
  }
  return array;
}

bool Tensor::GuardsIntact() const {
  std::vector<uint8_t> blanked = Fetched();
  for (const int64_t offset : VectorOffsets()) {
    const int64_t run = strides_.back() == 1 ? shape_.back() : 1;
    for (int64_t i = 0; i < shape_.back(); i += run) {
      std::fill_n(&blanked[offset + i * ChannelBytes()], run * SizeOf(type_), kGuardByte);
    }
  }
  return AllGuardBytes(blanked);
}

bool Tensor::Unwritten() const { return AllGuardBytes(Fetched()); }

kvs_dtype DtypeOf(Type type) {
  if (type == Type::kF32) return {KVS_TYPE_FLOAT, 32, 1};
  if (type == Type::kF16) return {KVS_TYPE_FLOAT, 16, 1};
  if (type == Type::kBf16) return {KVS_TYPE_BFLOAT, 16, 1};
  if (type == Type::kFp8) return {KVS_TYPE_FLOAT8_E4M3FN, 8, 1};
  if (type == Type::kBool) return {KVS_TYPE_BOOL, 8, 1};
  if (type == Type::kInt32) return {KVS_TYPE_INT, 32, 1};
  if (type == Type::kInt64) return {KVS_TYPE_INT, 64, 1};
  return {KVS_TYPE_UINT, 8, 1};
}

double RoundingError(Type type) {
  return IsShortFloat(type) ? std::ldexp(0.5, -ShortFormat(type).mantissa_bits) : 0;
}

Array RoundedTo(Type type, const Array& array) {
  return type == Type::kF32 ? array : array.Rounded(ShortFormat(type));
}

}  // namespace kvsift::test
