// A checked view of a caller's tensor. Its data may be on a device.
#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "core/numbers.h"

namespace kvs {

struct Tensor {
  static constexpr int kMaxRank = 4;

  const char* name = "";  // The argument's, for messages.
  uint8_t* data = nullptr;
  Type type = Type::kF32;
  int rank = 0;  // 0 when the caller gave none.
  std::array<int64_t, kMaxRank> shape{};
  std::array<int64_t, kMaxRank> strides{};  // In bytes.

  constexpr bool given() const { return rank != 0; }
  constexpr int64_t width() const { return shape[rank - 1]; }
  constexpr int64_t elements() const { return given() ? vectors() * width() : 0; }

  constexpr uint8_t* At(int64_t i, int64_t j = 0, int64_t k = 0) const {
    return data + i * strides[0] + j * strides[1] + k * strides[2];
  }

  // The last axis's vectors, counted in row-major order.
  constexpr int64_t vectors() const {
    int64_t count = 1;
    for (int axis = 0; axis + 1 < rank; ++axis) count *= shape[axis];
    return count;
  }
  constexpr uint8_t* Vector(int64_t index) const {
    if (data == nullptr) return nullptr;  // Its vectors are empty.
    int64_t offset = 0;
    for (int axis = rank - 2; axis > 0; --axis) {
      offset += index % shape[axis] * strides[axis];
      index /= shape[axis];
    }
    return data + offset + index * strides[0];
  }

  // Such as "keys[3, 0, 17]", for an element counted in row-major order.
  std::string ElementName(int64_t index) const;
};

}  // namespace kvs
