// Attention over a cache, and merging states. The public headers give the contracts.
#pragma once

#include "backend/attention_args.h"
#include "backend/backend.h"
#include "ops/batch.h"

namespace kvs {

struct AttendCall {
  AttentionArgs args;  // Attend checks and completes it in place.
  Batch batch;
  const int64_t* offsets = nullptr;
  const int64_t* kv_offsets = nullptr;
  int64_t layer = 0;
  Tensor keys;
  Tensor values;
  bool append = true;
  bool listed = false;  // Whether args.positions is required.
};

Status Attend(AttendCall& call, Stream stream);

Status MergeStates(Backend& backend, const MergeArgs& args, Stream stream);

}  // namespace kvs
