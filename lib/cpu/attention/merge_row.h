// Joins one query row's partial states and its sink.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

#include "cpu/attention/buffers.h"

namespace kvs::cpu {

// The states of some rows over `parts` sets of keys. Each part begins `step` rows after the last.
struct StateRun {
  PartialState first;
  int64_t parts;
  int64_t step;
};

// More like parts than this could drift by over 2e-6, so they are summed in f64.
inline constexpr int64_t kMostPartsInF32 = 32;
inline constexpr int64_t kMostMergedChannels = 1024;

// Sums the row's states in order into `merged`, and returns the natural log-sum-exp. The sink is in
// base 2, or minus infinity. `sampled`, if given, is increased by the share that is sampled_sum.
inline float MergeRow(std::span<const StateRun> runs, int64_t row, float sink,
                      std::span<float> merged, float* sampled = nullptr) {
  const auto for_each_part = [&](auto visit) {
    for (const StateRun& run : runs) {
      for (int64_t part = 0; part < run.parts; ++part) visit(run.first, part * run.step + row);
    }
  };
  float max = sink;
  for_each_part([&](const PartialState& state, int64_t at) { max = std::max(max, state.max[at]); });
  double sum = std::exp2(sink - max);
  int64_t parts = 0;
  for_each_part([&](const PartialState& state, int64_t at) {
    sum += state.sum[at] * std::exp2(state.max[at] - max);
    ++parts;
  });
  std::ranges::fill(merged, 0.0F);
  if (sum == 0) return -kInfinity;
  const auto add_parts = [&](auto* sums) {
    for_each_part([&](const PartialState& state, int64_t at) {
      if (state.sum[at] == 0) return;
      const float weight = std::exp2(state.max[at] - max) / static_cast<float>(sum);
      const float* output = state.output + at * state.stride;
      for (size_t i = 0; i < merged.size(); ++i) sums[i] += weight * output[i];
      if (sampled != nullptr) *sampled += weight * state.sampled_sum[at];
    });
  };
  if (parts <= kMostPartsInF32) {
    add_parts(merged.data());
  } else {
    double sums[kMostMergedChannels];
    std::fill_n(sums, merged.size(), 0.0);
    add_parts(sums);
    std::transform(sums, sums + merged.size(), merged.begin(),
                   [](double value) { return static_cast<float>(value); });
  }
  return static_cast<float>(max * std::numbers::ln2 + std::log(sum));
}

// A natural logit as MergeRow takes it.
inline float SinkInBase2(float logit) { return std::min(logit * kLog2E, kF32Max); }

}  // namespace kvs::cpu
