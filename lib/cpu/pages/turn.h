// Turns vectors as RoPE would for some more positions.
#pragma once

#include <array>

#include "backend/rope.h"

namespace kvs::cpu {

class Turn {
 public:
  // `positions` may be negative.
  Turn(const RopeRule& rope, int64_t positions) : rope_(positions != 0 ? rope : RopeRule()) {
    for (int64_t pair = 0; pair < rope_.pairs; ++pair)
      angles_[pair] = TurnOf(rope, pair, positions);
  }

  bool given() const { return rope_.given(); }

  void Apply(float* vector) const {
    for (int64_t pair = 0; pair < rope_.pairs; ++pair) {
      const auto [cosine, sine] = angles_[pair];
      const float x = vector[rope_.First(pair)];
      const float y = vector[rope_.Second(pair)];
      vector[rope_.First(pair)] = x * cosine - y * sine;
      vector[rope_.Second(pair)] = y * cosine + x * sine;
    }
  }

 private:
  RopeRule rope_;
  std::array<CosSin, RopeRule::kMostPairs> angles_;
};

}  // namespace kvs::cpu
