// The CPU's one merge of partial states, for its kernels' states and for a caller's.
#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

#include "backend/attention_args.h"
#include "cpu/attention/buffers.h"
#include "cpu/runtime/machine.h"

namespace kvs::cpu {

// More like parts than this could drift by over 2e-6, so they are summed in f64.
inline constexpr int64_t kMostPartsInF32 = 32;
inline constexpr int64_t kMostMergedChannels = 1024;

// The base of some states' logits, and the least precision that they are merged in.
struct KernelStates {
  using Real = float;
  static constexpr double kLogOfBase = std::numbers::ln2;
  static float Exp(float logit) { return std::exp2(logit); }
};
struct CallerStates {
  using Real = double;
  static constexpr double kLogOfBase = 1;
  static float Exp(float logit) { return std::exp(logit); }
};

// Sums one row's states in order into `merged`, and returns the natural log-sum-exp. `sink` is a
// logit, or minus infinity. for_each_part(visit) calls visit(max, sum, output) for each state; one
// that saw no key has a sum of 0. output(weight) gives its floats, and is called at most once.
template <class States, class ForEachPart>
float MergeParts(const ForEachPart& for_each_part, float sink, std::span<float> merged) {
  using Real = typename States::Real;
  float row_max = std::max(sink, -kF32Max);
  for_each_part([&](float max, float, auto) { row_max = std::max(row_max, max); });
  double row_sum = States::Exp(sink - row_max);
  int64_t parts = 0;
  for_each_part([&](float max, float sum, auto) {
    row_sum += sum * States::Exp(max - row_max);
    ++parts;
  });
  std::ranges::fill(merged, 0.0F);
  if (row_sum == 0) return -kInfinity;
  const auto add_parts = [&](auto* sums) {
    for_each_part([&](float max, float sum, auto output) {
      if (sum == 0) return;
      const float weight = States::Exp(max - row_max) / static_cast<Real>(row_sum);
      const float* values = output(weight);
      for (size_t i = 0; i < merged.size(); ++i) sums[i] += weight * values[i];
    });
  };
  if (std::is_same_v<Real, float> && parts <= kMostPartsInF32) {
    add_parts(merged.data());
  } else {
    double sums[kMostMergedChannels];
    std::fill_n(sums, merged.size(), 0.0);
    add_parts(sums);
    std::copy_n(sums, merged.size(), merged.begin());
  }
  return static_cast<float>(row_max * States::kLogOfBase + std::log(row_sum));
}

// The states of some rows over `parts` sets of keys. Each part begins `step` rows after the last.
struct StateRun {
  PartialState first;
  int64_t parts;
  int64_t step;
};

// MergeParts for one row of the runs. `sampled`, if given, grows by the share that is sampled_sum.
inline float MergeRow(std::span<const StateRun> runs, int64_t row, float sink,
                      std::span<float> merged, float* sampled = nullptr) {
  const auto for_each_part = [&](auto visit) {
    for (const StateRun& run : runs) {
      const PartialState& state = run.first;
      for (int64_t part = 0, at = row; part < run.parts; ++part, at += run.step) {
        visit(state.max[at], state.sum[at], [&](float weight) {
          if (sampled != nullptr) *sampled += weight * state.sampled_sum[at];
          return state.output + at * state.stride;
        });
      }
    }
  };
  return MergeParts<KernelStates>(for_each_part, sink, merged);
}

// A natural logit as MergeRow takes it.
inline float SinkInBase2(float logit) { return std::min(logit * kLog2E, kF32Max); }

// Merges states that the caller holds. See Backend for the contract.
void MergeStates(Machine machine, const MergeArgs& args);

}  // namespace kvs::cpu
