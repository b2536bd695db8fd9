// What every CPU operation runs on.
#pragma once

#include "cpu/runtime/executor.h"
#include "cpu/runtime/kernels.h"

namespace kvs::cpu {

struct Machine {
  const Kernels& kernels;
  Executor& executor;
};

}  // namespace kvs::cpu
