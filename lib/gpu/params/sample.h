// What sparse attention asks of the attention kernels: some of each request's tokens, in parts.
#pragma once

#include "backend/requests.h"

namespace kvs::gpu {

struct alignas(8) DrawnToken {
  int32_t position;
  float bias;  // -log2 of its chance.
};

// One of `skipped` and `drawn` is given.
struct Sample {
  // Row `query * group + head in the group` of a part.
  constexpr int64_t State(int64_t request, int64_t head, int64_t part, int64_t row) const {
    return ((request * heads + head) * parts + part) * rows + row;
  }

  const RowRange* skipped = nullptr;  // [requests] pages; the parts share all other visible tokens.
  const DrawnToken* drawn = nullptr;
  const RowRange* runs = nullptr;  // [requests, heads, parts]: each part's entries of `drawn`.
  int heads = 0;
  int parts = 0;
  int rows = 0;  // The most queries of a request, times the group.

  float* outputs = nullptr;  // [states, value_dim], normalised; unwritten where nothing is seen.
  float* lses = nullptr;     // [states] in base 2, without the sink.
};

}  // namespace kvs::gpu
