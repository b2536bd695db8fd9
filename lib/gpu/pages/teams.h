// How a block divides vectors: a team of adjacent lanes works on each, in its own shared memory.
#pragma once

#include <algorithm>

#include "core/arithmetic.h"
#include "gpu/pages/views.h"

namespace kvs::gpu {

// The encoder has six sequential sums (two for each gain), and gives each a lane.
inline constexpr int kLeastTeam = 8;
inline constexpr int kGainCount = static_cast<int>(std::size(kGains));

constexpr int RotationSpareFloats(const CodecView& codec) {
  return codec.groups > 1 ? codec.dim : 0;
}

// The encoder keeps a 16-bit code for each block and gain there too.
constexpr int EncoderSpareFloats(const CodecView& codec) {
  if (!codec.fib()) return 0;
  return std::max(RotationSpareFloats(codec), (kGainCount * codec.blocks() + 1) / 2);
}

struct TeamPlan {
  static constexpr int kThreads = 128;
  static constexpr int kMostBytes = 24 << 10;

  constexpr TeamPlan() = default;
  // Picks the smallest teams whose shared memory still lets several blocks share a multiprocessor.
  constexpr TeamPlan(int dim, int spare_floats)
      : spare_offset(static_cast<int>(RoundUp(dim, 8))),
        // Neighbouring teams begin 8 banks apart.
        floats(static_cast<int>(RoundUp(spare_offset + spare_floats - 8, 32) + 8)) {
    while (team_size < 32 && bytes() > kMostBytes) team_size *= 2;
  }

  constexpr int teams() const { return kThreads / team_size; }
  constexpr int bytes() const { return 4 * floats * teams(); }

  int team_size = kLeastTeam;
  int spare_offset = 0;
  int floats = 0;  // For each team.
};

}  // namespace kvs::gpu
