// Attention to a weighted sample of each sequence's sealed tokens.
#pragma once

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

Status AttendSparse(Queue& queue, const AttentionArgs& args);

}  // namespace kvs::gpu
