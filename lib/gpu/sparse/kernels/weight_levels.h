// One query's weights, a byte for each candidate.
#pragma once

#include "gpu/sparse/kernels/sampled_list.h"

namespace kvs::gpu {

// A level is a weight's float exponent and top three mantissa bits. The top level is weight 1.
inline constexpr int kLevelShift = 20;
inline constexpr int kLowestLevelBits = (127 << 3) - (kWeightLevels - 1);

KVS_DEVICE int LevelOfWeight(float weight) {
  const auto rounded = static_cast<int>(
      (std::bit_cast<uint32_t>(weight) + (1U << (kLevelShift - 1))) >> kLevelShift);
  const int level = Larger()(rounded - kLowestLevelBits, 0);
  return level < kWeightLevels ? level : kWeightLevels - 1;
}

KVS_DEVICE float WeightOfLevel(int level) {
  return std::bit_cast<float>((level + kLowestLevelBits) << kLevelShift);
}

struct QueryLevels {
  KVS_DEVICE QueryLevels(const Sampling& sampling, const SampledList& list, int query) {
    const int64_t number = list.number * sampling.queries() + query;
    levels = sampling.levels + number * sampling.stride;
    histograms = sampling.histograms + number * sampling.walks() * kWeightLevels;
  }

  uint8_t* levels;       // [candidates]
  uint16_t* histograms;  // [walks, kWeightLevels]
};

}  // namespace kvs::gpu
