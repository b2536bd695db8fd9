// Puts a call's requests in device memory.
#pragma once

#include "gpu/attention/attention_params.h"
#include "gpu/runtime/queue.h"

namespace kvs::gpu {

// The call's requests in device memory, whichever form they came in. For a caller's batch, a kernel
// checks the offsets, the lengths and the page ids within reach, so that later kernels can trust
// them; in a sparse call it also finds each request's longest run of sealed pages.
StatusOr<ResidentRequests> RequestsOf(Queue& queue, const AttentionArgs& args);

// The call's, with its frequencies in scratch memory; or none if no request can have offsets.
StatusOr<RopeRule> ResidentRope(Queue& queue, const AttentionArgs& args);

}  // namespace kvs::gpu
