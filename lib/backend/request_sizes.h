// Checks that a call's mask tensor and sparse report are large enough for its requests. It reads no
// device memory.
#pragma once

#include "backend/attention_args.h"
#include "core/blame.h"

namespace kvs {

inline Status CheckMaskCovers(const AttentionArgs& args, const AttentionRequest& request) {
  const Tensor& mask = args.mask_tensor.values;
  const int64_t queries = request.queries.count;
  if (queries == 0) return OkStatus();
  if (args.mask.tree && request.tokens() < queries) {
    return Invalid("sequence %d has %d keys; under a tree mask, each of its %d queries has one",
                   request.index, request.tokens(), queries);
  }
  if (mask.shape[2] != 1 && mask.shape[2] < queries) {
    return Invalid("mask has %d rows; it needs 1, or one for each of the %d queries of sequence %d",
                   mask.shape[2], queries, request.index);
  }
  const int64_t keys = args.mask.tree ? queries : request.tokens();
  if (mask.width() == 1 || mask.width() >= keys) return OkStatus();
  return Invalid("mask has %d columns; it needs 1, or one for each of the %d %s of sequence %d",
                 mask.width(), keys, args.mask.tree ? "drafts" : "keys", request.index);
}

// Every backend makes these checks of the requests that are in host memory.
inline Status CheckRequestSizes(const AttentionArgs& args) {
  for (const AttentionRequest& request : args.requests) {
    if (args.mask_tensor.values.given())
      KVS_TRY(Blame(request.index, CheckMaskCovers(args, request)));
    if (args.sparse == nullptr || request.queries.count == 0) continue;
    const int64_t most = args.sparse->MostDrawn(1, request.tokens());
    if (args.sparse->room() >= most) continue;
    return OfSequence(request.index,
                      Invalid("positions has a capacity of %d; sequences[%d] needs %d",
                              args.sparse->room(), request.index, most));
  }
  return OkStatus();
}

}  // namespace kvs
