// Matrix-vector products and adapters. See Backend for the contracts.
#pragma once

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

Status Gemv(Queue& queue, const GemvArgs& args);
Status Lora(Queue& queue, const LoraArgs& args);

// The self-check of kGemvKernels.
StatusOr<bool> GemvAgrees(const Gpu& gpu);

}  // namespace kvs::gpu
