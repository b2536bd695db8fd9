// The launches that attend one class of a batch's sequences: those that decode, or the others.
#pragma once

#include "absl/container/inlined_vector.h"
#include "gpu/attention/attention_params.h"
#include "gpu/runtime/queue.h"

namespace kvs::gpu {

using KeyPasses = absl::InlinedVector<KeyPass, kSourceKinds>;

struct AttentionRun {
  AttentionCall call;  // LaunchRun lays out its blocks, passes and states.
  KeyPasses passes;    // With their splits.
  ResidentRequests requests;
  PlanShape shape;
  bool decode = true;
  bool wants_hopper = false;
  bool allows_warp_decode = true;  // Off in the self-check of the tiled decode kernel.

  // See ReduceParams.
  Tensor others;
  Tensor others_lse;
  Tensor sampled_share;
  States span_states;
};

// Passes depend on the layer and the tensors' types, not on the batch. The first usually has most
// of the keys. A call's lists of positions take the place of its paged tokens.
KeyPasses PassesOf(const AttentionCall& call);
// A run of all the call's sequences, with one split a pass. It uploads their requests.
StatusOr<AttentionRun> RunOf(Queue& queue, const AttentionArgs& args);
Status LaunchRun(Queue& queue, AttentionRun run);
// For a run of the pieces of shared spans, whose states another run reduces.
StatusOr<States> LaunchPieces(Queue& queue, AttentionRun run);

// A tensor of f32 in scratch memory, with the first `rank` axes of one that has a single batch.
StatusOr<Tensor> ScratchFloats(Queue& queue, const Tensor& like, int rank);

}  // namespace kvs::gpu
