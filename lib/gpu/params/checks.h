// Checks that no other kernel makes on its way.
#pragma once

#include "core/tensor_view.h"
#include "gpu/params/faults.h"

namespace kvs::gpu {

struct CheckFloatsParams {
  static constexpr char kName[] = "check_floats";
  static constexpr int kThreads = 256;

  Tensor floats;  // Any strides.
  float lowest;
  float highest;
  FaultWord faults;
};

}  // namespace kvs::gpu
