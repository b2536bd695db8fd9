// What every CPU operation runs on, and how it reads a caller's integers.
#pragma once

#include "core/tensor_view.h"
#include "cpu/runtime/executor.h"
#include "cpu/runtime/kernels.h"

namespace kvs::cpu {

struct Machine {
  const Kernels& kernels;
  Executor& executor;
};

template <class... Indices>
int64_t IntegerAt(const Tensor& integers, Indices... indices) {
  return LoadIndex(integers.type, integers.At(indices...));
}

}  // namespace kvs::cpu
