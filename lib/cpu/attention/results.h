// Writes merged states to a call's output tensors.
#pragma once

#include "cpu/attention/merge.h"
#include "cpu/attention/query_rows.h"

namespace kvs::cpu {

// Narrows results to elements `stride` bytes apart. One that is not finite in f32 becomes NaN.
void StoreResults(const Kernels& kernels, Type type, const float* results, int64_t count,
                  uint8_t* to, int64_t stride);

// Merges the rows' states in order, and writes their outputs and log-sum-exps. `merged` is scratch
// for one value. `sampled_share`, if given, gets the share of each row's sum that was sampled.
void WriteResults(const Kernels& kernels, const AttentionArgs& args, const QueryRows& rows,
                  std::span<const StateRun> runs, float* merged, const Tensor& sampled_share = {});

}  // namespace kvs::cpu
