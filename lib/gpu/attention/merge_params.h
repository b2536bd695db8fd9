// Joins finished states: outputs and their natural log-sum-exps.
#pragma once

#include "core/tensor_view.h"
#include "gpu/runtime/faults.h"

namespace kvs::gpu {

// The tensors are those of MergeArgs. A thread makes one channel.
struct MergeParams {
  static constexpr char kName[] = "merge";
  static constexpr int kThreads = 128;

  Tensor outputs;
  Tensor lses;
  Tensor output;
  Tensor lse;
  int64_t width;  // Threads for each vector.
  int64_t threads;
  FaultWord faults;
};

}  // namespace kvs::gpu
