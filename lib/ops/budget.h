// What each sequence of a sparse call may sample from, and how much.
#pragma once

#include "ops/batch.h"

namespace kvs {

inline constexpr int64_t kLeastShareTokens = 256;
inline constexpr int64_t kMaxSparseQueries = 16;  // More would dilute a draw that they share.

struct SparseCall {
  int64_t budget_tokens = 0;
  double budget_share = 0;
  SparseArgs args;  // Less its requests, and with the caller's seed.
};

using SparseRequests = absl::InlinedVector<SparseRequest, 4>;

// Checks the budget and the reports' shapes too.
StatusOr<SparseRequests> PlanSampling(const SparseCall& call, Batch batch, int64_t layer,
                                      const AttentionArgs& attention);

}  // namespace kvs
