// Attention over the caller's memory. The public headers give the contracts.
#pragma once

#include "ops/attention/plan.h"
#include "ops/page_format.h"

namespace kvs {

struct KeysCall {
  AttentionArgs args;  // AttendKeys checks and completes it, and `batch`, in place.
  TokenTensor keys;
  TokenTensor values;
  CallerBatch batch;
  const PageFormat* format = nullptr;
  Tensor sealed;
  int64_t layer = 0;

  const Plan* plan = nullptr;
  Tensor workspace;
  bool defer = false;
};

Status AttendKeys(Backend& backend, KeysCall& call, Stream stream);

}  // namespace kvs
