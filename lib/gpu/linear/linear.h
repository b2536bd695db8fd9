// Matrix-vector products and adapters. See Backend for the contracts.
#pragma once

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

Status Gemv(Queue& queue, const GemvArgs& args);
Status Lora(Queue& queue, const LoraArgs& args);

}  // namespace kvs::gpu
