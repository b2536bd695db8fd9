// Joins states that are outputs with their log-sum-exps.
#pragma once

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

// It reports a log-sum-exp that is NaN or +infinity, and leaves that part out.
Status MergeStates(Queue& queue, const MergeArgs& args);

}  // namespace kvs::gpu
