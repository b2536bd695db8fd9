// Puts a call's requests in device memory.
#pragma once

#include "gpu/attention/attention_params.h"
#include "gpu/runtime/queue.h"

namespace kvs::gpu {

MaskView MaskViewOf(const AttentionArgs& args, FaultWord faults);

// `args.resident`, or a copy of the span.
StatusOr<ResidentRequests> RequestsOf(Queue& queue, const AttentionArgs& args);

// It checks the offsets, the lengths and the page ids within reach, so that later kernels can trust
// them. With `find_sealed`, each request has its longest run of sealed pages.
StatusOr<ResidentRequests> MakeRequests(Queue& queue, const AttentionArgs& args,
                                        const CallerBatch& batch, bool find_sealed = false);

}  // namespace kvs::gpu
