// A checked view of a caller's tensor. Its data may be on a device.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>

#include "core/numbers.h"
#include "core/status.h"

namespace kvs {

struct Tensor {
  static constexpr int kMaxRank = 4;

  const char* name = "";  // The argument's, for messages.
  uint8_t* data = nullptr;
  Type type = Type::kF32;
  int rank = 0;  // 0 when the caller gave none.
  std::array<int64_t, kMaxRank> shape{};
  std::array<int64_t, kMaxRank> strides{};  // In bytes.

  bool given() const { return rank != 0; }
  int64_t width() const { return shape[rank - 1]; }
  int64_t elements() const;

  uint8_t* At(int64_t i, int64_t j = 0, int64_t k = 0) const {
    return data + i * strides[0] + j * strides[1] + k * strides[2];
  }

  // The last axis's vectors, counted in row-major order.
  int64_t vectors() const;
  uint8_t* Vector(int64_t index) const;

  // Such as "keys[3, 0, 17]", for an element counted in row-major order.
  std::string ElementName(int64_t index) const;
};

// In an expected shape, matches every size.
inline constexpr int64_t kAnySize = -1;

// Checks that the tensor is given, has that shape, and has adjacent elements on its last axis.
// `axes` names the axes for the message.
Status CheckShape(const Tensor& tensor, std::initializer_list<int64_t> shape, const char* axes);
Status CheckFloats(const Tensor& tensor, std::initializer_list<int64_t> shape, const char* axes);
Status CheckIndices(const Tensor& tensor, std::initializer_list<int64_t> shape, const char* axes);
Status CheckTyped(const Tensor& tensor, Type type, std::initializer_list<int64_t> shape,
                  const char* axes);

// Checks that no byte of the outputs that are given is written twice or belongs to an input.
Status CheckOutputs(std::initializer_list<const Tensor*> outputs,
                    std::initializer_list<const Tensor*> inputs);

}  // namespace kvs
