// How a layer's rotary position embedding turns its keys. GPU kernels read this too.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "core/portable.h"

namespace kvs {

struct RopeRule {
  static constexpr int64_t kMostPairs = 512;

  bool operator==(const RopeRule&) const = default;
  constexpr bool given() const { return frequencies != nullptr; }
  // A pair's two channels.
  constexpr int64_t First(int64_t pair) const { return start + (interleaved ? 2 * pair : pair); }
  constexpr int64_t Second(int64_t pair) const { return First(pair) + (interleaved ? 1 : pairs); }
  // For any channel: whether it turns, and then its pair and the pair's other channel.
  constexpr bool Turns(int64_t channel) const {
    return channel >= start && channel < start + 2 * pairs;
  }
  constexpr int64_t PairOf(int64_t channel) const {
    const int64_t place = channel - start;
    return interleaved ? place / 2 : place - (place < pairs ? 0 : pairs);
  }
  constexpr int64_t Partner(int64_t channel) const {
    if (!Turns(channel)) return channel;
    return First(PairOf(channel)) + Second(PairOf(channel)) - channel;
  }

  const double* frequencies = nullptr;  // [pairs], in radians a position.
  int64_t pairs = 0;
  int64_t start = 0;
  bool interleaved = false;
};

struct CosSin {
  float cosine;
  float sine;
};

// For an angle of at most half a circle either way. This sums the Taylor series of half of it: a
// GPU's sincos spills an array to local memory, and would not give the host's bits.
template <class Real>
KVS_PORTABLE_INLINE CosSin CosSinOfCircles(double circles) {
  const auto half = static_cast<Real>(circles * std::numbers::pi);
  Real sine = 1;
  Real cosine = 1;
  for (int n = 16; n > 0; n -= 2) {
    sine = 1 - half * half * static_cast<Real>(1.0 / (n * (n + 1))) * sine;
    cosine = 1 - half * half * static_cast<Real>(1.0 / (n * (n - 1))) * cosine;
  }
  sine *= half;
  return {static_cast<float>(1 - 2 * sine * sine), static_cast<float>(2 * sine * cosine)};
}

// In f64, since an f32 angle is off by up to 0.03 radians at a million tokens.
KVS_PORTABLE_INLINE CosSin CosSinOf(double angle) {
  const double circles = angle * (std::numbers::inv_pi / 2);
  return CosSinOfCircles<double>(circles - ::rint(circles));
}

// How so many more positions turn a pair. Only the angle is in f64, in which many GPUs are slow.
KVS_PORTABLE_INLINE CosSin TurnOf(const RopeRule& rope, int64_t pair, int64_t positions) {
  // Adding this rounds any angle that a rope can have, and unlike rint it is vectorised.
  constexpr double kRounder = 0x1.8p52;
  const double circles =
      static_cast<double>(positions) * rope.frequencies[pair] * (std::numbers::inv_pi / 2);
  return CosSinOfCircles<float>(circles - (circles + kRounder - kRounder));
}

}  // namespace kvs
