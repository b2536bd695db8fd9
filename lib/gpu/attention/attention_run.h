// The launches that attend one class of a batch's sequences: those that decode, or the others.
#pragma once

#include <optional>

#include "gpu/attention/attention_keys.h"
#include "gpu/attention/hopper_params.h"

namespace kvs::gpu {

struct AttentionRun {
  AttentionCall call;  // With its lists, and of its blocks the span and the limits on queries.
  KeyPasses passes;    // With their splits.
  ResidentRequests requests;
  PlanShape shape;
  bool decode = true;
  bool by_warps = true;  // Whether NVIDIA's own decode kernel takes the passes that it can.
  std::optional<HopperShape> hopper;  // If given, FlashAttention-3 takes the one pass.

  // See ReduceParams.
  Tensor others;
  Tensor others_lse;
  Tensor sampled_share;
};

Status LaunchRun(Queue& queue, AttentionRun run);

// Whether the backend library has that kernel, and its family is switched on.
bool HasTiles(const Gpu& gpu, const TileShape& shape);

}  // namespace kvs::gpu
