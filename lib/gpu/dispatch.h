// The launch rules of NVIDIA and AMD GPUs.
#pragma once

#include "backend/dispatch.h"

namespace kvs::gpu {

extern const DispatchRules kCudaRules;
extern const DispatchRules kHipRules;

}  // namespace kvs::gpu
