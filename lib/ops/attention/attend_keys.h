// Attention over the caller's memory. The public headers give the contracts.
#pragma once

#include <optional>

#include "ops/attention/attend_options.h"
#include "ops/attention/plan.h"
#include "ops/page_format.h"

namespace kvs {

struct KeysCall {
  Tensor queries;
  Tensor output;
  TokenTensor keys;
  TokenTensor values;
  CallerBatch batch;  // Only its tensors.
  const PageFormat* format = nullptr;
  Tensor sealed;
  int64_t layer = 0;
  AttendOptions options;

  // At most one of a budget and a plan.
  std::optional<SparseArgs> sparse;  // Less its requests, and with the caller's seed.
  const Plan* plan = nullptr;
  Tensor workspace;
  bool defer = false;
};

Status AttendKeys(Backend& backend, const KeysCall& call, Stream stream);

}  // namespace kvs
