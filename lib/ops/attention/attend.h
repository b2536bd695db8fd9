// Attention over a cache. The public header gives the contract.
#pragma once

#include <optional>

#include "ops/attention/attend_options.h"
#include "ops/batch.h"

namespace kvs {

struct AttendCall {
  Batch batch;
  const int64_t* offsets = nullptr;
  const int64_t* kv_offsets = nullptr;
  int64_t layer = 0;
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor output;
  AttendOptions options;
  bool append = true;

  // At most one of these two ways to read fewer tokens.
  std::optional<SparseArgs> sparse;  // Less its requests, and with the caller's seed.
  bool listed = false;
  Tensor positions;
  Tensor bias;
};

Status Attend(const AttendCall& call, Stream stream);

// Its last stage, which a step shares. With a budget, each request gives its sealed pages.
Status RunAttention(Backend& backend, const AttentionArgs& args,
                    const std::optional<SparseArgs>& sparse, Stream stream);

}  // namespace kvs
