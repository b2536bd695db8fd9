// FlashAttention-3, which takes the place of the prefill or decode kernel when a call asks for it.
#pragma once

#include "gpu/attention/hopper_params.h"
#include "gpu/runtime/queue.h"

namespace kvs::gpu {

// Whether the call's scores are plain, and tensor maps can describe the pass's keys and values.
bool HopperCanServe(const AttentionCall& call, const KeyPass& pass);
// For the call's first pass.
Status LaunchHopper(Queue& queue, const AttentionCall& call, uint32_t variant, Grid grid);

}  // namespace kvs::gpu
