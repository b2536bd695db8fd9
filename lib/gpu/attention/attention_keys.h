// Describes where a call's keys lie, and sorts them into passes.
#pragma once

#include "absl/container/inlined_vector.h"
#include "gpu/attention/attention_params.h"
#include "gpu/runtime/queue.h"

namespace kvs::gpu {

using KeyPasses = absl::InlinedVector<KeyPass, kSourceKinds>;

// All but its blocks, passes and states.
AttentionCall CallOf(const AttentionArgs& args, FaultWord faults);

// The first has most of the keys, as a rule. They depend on the layer and the tensors' types, and
// not on the batch. If the call has lists, they take the place of the paged tokens.
KeyPasses PassesOf(const AttentionCall& call);

// f16 or bf16; or f32 if only the general kernel takes the pass.
Type OperandTypeOf(const AttentionCall& call, const KeyPass& pass);

}  // namespace kvs::gpu
