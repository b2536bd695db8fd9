// Attention over a cache. The public header gives the contract.
#pragma once

#include <optional>

#include "ops/batch.h"
#include "ops/budget.h"

namespace kvs {

inline constexpr int64_t kMaxSplits = 256;

struct AttendCall {
  Batch batch;
  const int64_t* offsets = nullptr;
  const int64_t* kv_offsets = nullptr;
  int64_t layer = 0;
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor sinks;
  Tensor output;
  Tensor lse;
  bool append = true;
  bool causal = true;
  float scale = 0;  // 0 for 1 / sqrt(key_dim).
  float softcap = 0;
  int64_t splits = 0;

  // At most one of these two ways to read fewer tokens.
  std::optional<SparseCall> sparse;
  bool listed = false;
  Tensor positions;
  Tensor bias;
};

Status Attend(const AttendCall& call, Stream stream);

}  // namespace kvs
