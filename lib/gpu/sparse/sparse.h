// Attention to a weighted sample of each sequence's sealed tokens.
#pragma once

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

// The scratch memory that a planned run takes for its draws, besides that of its attention.
int64_t MostSamplingBytes(const PlanShape& shape);

Status AttendSparse(Queue& queue, const AttentionArgs& args);

}  // namespace kvs::gpu
