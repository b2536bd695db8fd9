// FlashAttention-3, which takes the place of the prefill or decode kernel when a call asks for it.
#pragma once

#include <optional>

#include "gpu/attention/attention_run.h"

namespace kvs::gpu {

// Empty if the kernel cannot serve the run, or is switched off. The first time that it can on a
// device, this runs its self-check.
StatusOr<std::optional<HopperShape>> HopperShapeFor(const Gpu& gpu, const AttentionRun& run);

// For the call's first pass.
Status LaunchHopper(Queue& queue, const AttentionCall& call, HopperShape shape, Grid grid);

StatusOr<bool> HopperAgrees(const Gpu& gpu);

}  // namespace kvs::gpu
