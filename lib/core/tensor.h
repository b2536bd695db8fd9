// The checks of tensors' shapes, types and overlaps.
#pragma once

#include <cstdint>
#include <initializer_list>

#include "core/status.h"
#include "core/tensor_view.h"

namespace kvs {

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
