// Latent attention. See Backend for the contract.
#pragma once

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

Status AttendLatent(Queue& queue, const LatentArgs& args);

}  // namespace kvs::gpu
