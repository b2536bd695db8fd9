// Joins one query row's partial states and its sink.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

#include "cpu/buffers.h"

namespace kvs::cpu {

// The row's `parts` states are `step` rows apart, and are summed in that order. The sink is a
// natural logit, or minus infinity. Writes the output to `merged` and returns the log-sum-exp.
inline float MergeRow(const PartialState& states, int64_t parts, int64_t step, float sink,
                      std::span<float> merged) {
  const int64_t end = parts * step;
  sink = std::min(sink * std::numbers::log2e_v<float>, kF32Max);
  float max = sink;
  for (int64_t at = 0; at < end; at += step) max = std::max(max, states.max[at]);
  float sum = std::exp2(sink - max);
  for (int64_t at = 0; at < end; at += step)
    sum += states.sum[at] * std::exp2(states.max[at] - max);
  std::fill(merged.begin(), merged.end(), 0.0F);
  if (sum == 0) return -kInfinity;
  for (int64_t at = 0; at < end; at += step) {
    const float share = std::exp2(states.max[at] - max) / sum;
    const float* output = states.output + at * states.stride;
    for (size_t i = 0; i < merged.size(); ++i) merged[i] += share * output[i];
  }
  return static_cast<float>(max * std::numbers::ln2 + std::log(static_cast<double>(sum)));
}

}  // namespace kvs::cpu
