// Turns vectors as RoPE would for some more positions.
#pragma once

#include <array>

#include "backend/rope.h"

namespace kvs::cpu {

class Turn {
 public:
  // `positions` may be negative.
  Turn(const RopeRule& rope, int64_t positions) : rope_(positions != 0 ? rope : RopeRule()) {
    for (int64_t pair = 0; pair < rope_.pairs; ++pair) {
      const CosSin angle = TurnOf(rope_, pair, positions);
      cosines_[pair] = angle.cosine;
      sines_[pair] = angle.sine;
    }
  }

  bool given() const { return rope_.given(); }

  void Apply(float* vector) const {
    float* const firsts = vector + rope_.start;
    rope_.interleaved ? TurnPairs<2>(firsts, firsts + 1)
                      : TurnPairs<1>(firsts, firsts + rope_.pairs);
  }

 private:
  // A constant stride lets the compiler vectorise it.
  template <int kStride>
  void TurnPairs(float* firsts, float* seconds) const {
    for (int64_t pair = 0; pair < rope_.pairs; ++pair) {
      const float x = firsts[kStride * pair];
      const float y = seconds[kStride * pair];
      const float cosine = cosines_[pair];
      const float sine = sines_[pair];
      firsts[kStride * pair] = x * cosine - y * sine;
      seconds[kStride * pair] = y * cosine + x * sine;
    }
  }

  RopeRule rope_;
  std::array<float, RopeRule::kMostPairs> cosines_;
  std::array<float, RopeRule::kMostPairs> sines_;
};

}  // namespace kvs::cpu
