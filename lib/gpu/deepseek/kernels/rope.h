// RoPE of adjacent pairs among a vector's last channels.
#pragma once

#include <numbers>

#include "gpu/deepseek/kernels/entry_lookup.h"

namespace kvs::gpu {

struct CosSin {
  float cosine;
  float sine;
};

// In f64, since an f32 angle is off by up to 0.03 radians at a million tokens. The vendors' sincos
// spills an array to local memory, so this sums the Taylor series of half the angle.
KVS_DEVICE CosSin CosSinOf(double angle) {
  const double circles = angle * (std::numbers::inv_pi / 2);
  const double half = (circles - rint(circles)) * std::numbers::pi;
  double sine = 1;
  double cosine = 1;
  KVS_UNROLL
  for (int n = 16; n > 0; n -= 2) {
    sine = 1 - half * half * (1.0 / (n * (n + 1))) * sine;
    cosine = 1 - half * half * (1.0 / (n * (n - 1))) * cosine;
  }
  sine *= half;
  return {static_cast<float>(1 - 2 * sine * sine), static_cast<float>(2 * sine * cosine)};
}

KVS_DEVICE int RopePairs(const Tensor& frequencies) {
  return frequencies.given() ? static_cast<int>(frequencies.shape[0]) : 0;
}

// For all the block's threads, which then synchronise.
KVS_DEVICE void FillRopeTable(const Tensor& frequencies, double position, CosSin* angles,
                              int threads, FaultWord faults) {
  ValueFilter filter;
  KVS_NO_UNROLL
  for (int pair = ThreadIndex(); pair < RopePairs(frequencies); pair += threads)
    angles[pair] = CosSinOf(position * filter(Read<float>(frequencies.At(pair))));
  filter.ReportTo(faults);
}

// One channel of a pair, given the other.
KVS_DEVICE float RopeRotated(float own, float other, CosSin angle, bool second) {
  return own * angle.cosine + (second ? other : -other) * angle.sine;
}

}  // namespace kvs::gpu
