// Checks a call's requests, and makes them from a batch that the caller describes in tensors.
#pragma once

#include <span>

#include "backend/attention_args.h"

namespace kvs::cpu {

// The positions that no padding hides.
Visible Unpadded(const AttentionArgs& args, const AttentionRequest& request);

// Checks the mask tensor, padding, listed positions and sparse reports against `args.requests`.
Status CheckRequests(const AttentionArgs& args);

// Replaces `args.batch` by `requests`, which has room for each sequence, and checks them.
Status ReadBatch(std::span<AttentionRequest> requests, AttentionArgs& args);

}  // namespace kvs::cpu
