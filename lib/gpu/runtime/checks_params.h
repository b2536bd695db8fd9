// Kernels that check inputs which no other kernel checks, and that clear the reported faults.
#pragma once

#include "core/tensor_view.h"
#include "gpu/runtime/faults.h"

namespace kvs::gpu {

struct CheckFloatsParams {
  static constexpr char kName[] = "check_floats";
  static constexpr int kThreads = 256;

  Tensor floats;  // Any strides.
  float lowest;
  float highest;
  FaultWord faults;
};

// Clears the faults that the host has read, and keeps other kinds that another stream has set
// since.
struct ClearFaultsParams {
  static constexpr char kName[] = "clear_faults";

  FaultWord faults;
  uint32_t read;
};

}  // namespace kvs::gpu
