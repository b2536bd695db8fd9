// Attention to a weighted sample of each sequence's sealed tokens.
#pragma once

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

// Resident requests have their `sealed` runs; the others have `sparse.requests`.
Status AttendSparse(Queue& queue, const AttentionArgs& args, const SparseArgs& sparse);
Status AttendSparse(Queue& queue, AttentionArgs args, const CallerBatch& batch,
                    const SparseArgs& sparse);

}  // namespace kvs::gpu
