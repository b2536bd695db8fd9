// The KV head and request that a block of a sampling step works on.
#pragma once

#include "gpu/primitives/elements.h"
#include "gpu/sparse/sampling_params.h"

namespace kvs::gpu {

struct SampledList {
  explicit KVS_DEVICE SampledList(const Sampling& sampling)
      : request(sampling.requests[BlockZ()]),
        number(int64_t{BlockZ()} * GridY() + BlockY()),
        group(sampling.group),
        rows(static_cast<int>(request.queries.count * group)),
        first_page(static_cast<int>(sampling.draws[BlockZ()].pages.first)),
        tokens(static_cast<int>(sampling.draws[BlockZ()].pages.count) * kPageTokens) {}

  KVS_DEVICE int queries() const { return static_cast<int>(request.queries.count); }
  KVS_DEVICE int spans() const { return static_cast<int>(CeilDiv(tokens, kSpanTokens)); }
  KVS_DEVICE int walks() const { return static_cast<int>(CeilDiv(tokens, kWalkTokens)); }
  // A row's place in the call's tensors.
  KVS_DEVICE int64_t TokenOf(int row) const { return request.queries.first + row / group; }
  KVS_DEVICE int HeadOf(int row) const { return BlockY() * group + row % group; }

  const AttentionRequest& request;
  int64_t number;
  int group;
  int rows;
  int first_page;
  int tokens;  // The candidates; none if the request is dense.
};

}  // namespace kvs::gpu
