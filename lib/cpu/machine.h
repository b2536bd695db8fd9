// What every CPU operation runs on.
#pragma once

#include "cpu/executor.h"
#include "cpu/kernels.h"

namespace kvs::cpu {

struct Machine {
  const Kernels& kernels;
  Executor& executor;
};

}  // namespace kvs::cpu
