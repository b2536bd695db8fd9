// Reading a caller's tensors of integers.
#pragma once

#include "core/tensor_view.h"

namespace kvs::cpu {

template <class... Indices>
int64_t IntegerAt(const Tensor& integers, Indices... indices) {
  return LoadIndex(integers.type, integers.At(indices...));
}

}  // namespace kvs::cpu
