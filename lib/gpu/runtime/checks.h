// Reporting bad contents of tensors, at a launch each. See Backend for the contracts.
#pragma once

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

Status CheckMagnitudes(Queue& queue, const Tensor& floats, float limit);
Status CheckLogits(Queue& queue, const Tensor& logits);

}  // namespace kvs::gpu
