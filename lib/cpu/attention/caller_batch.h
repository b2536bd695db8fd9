// Reads and checks a batch that the caller describes in tensors.
#pragma once

#include <span>

#include "backend/sparse_args.h"

namespace kvs::cpu {

// Fills a request for each sequence and points `args` at them. It checks the masks too.
Status ReadBatch(const CallerBatch& batch, std::span<AttentionRequest> requests,
                 AttentionArgs& args);

// The longest run of sealed pages within the reach of the request's queries.
RowRange LongestSealedRun(const AttentionArgs& args, const AttentionRequest& request);

}  // namespace kvs::cpu
