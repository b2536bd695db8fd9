// Which passes the warps' decode kernel takes, and where their tiles lie in its shared memory.
#pragma once

#include <optional>

#include "gpu/attention/warp_decode_params.h"
#include "gpu/runtime/gpu.h"

namespace kvs::gpu {

// Empty if another kernel must take the pass.
std::optional<WarpMemory> PlanWarpMemory(const Gpu& gpu, const AttentionCall& call,
                                         const KeyPass& pass);

}  // namespace kvs::gpu
