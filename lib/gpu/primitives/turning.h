// Turns pairs of channels by RoPE's angles.
#pragma once

#include "backend/rope.h"
#include "gpu/primitives/collectives.h"
#include "gpu/primitives/elements.h"

namespace kvs::gpu {

// One channel of a pair, given the other.
KVS_DEVICE float RopeRotated(float own, float other, CosSin angle, bool second) {
  return own * angle.cosine + (second ? other : -other) * angle.sine;
}

// One channel of a query that is turned back by `offset` positions.
KVS_DEVICE float TurnedChannel(const RopeRule& rope, int32_t offset, const Tensor& queries,
                               const uint8_t* query, int channel) {
  const auto read = [&](int64_t at) {
    return ReadFloat(queries.type, query + at * queries.strides[3]);
  };
  const int64_t place = channel - rope.start;
  if (offset == 0 || place < 0 || place >= 2 * rope.pairs) return read(channel);
  const bool second = rope.interleaved ? place % 2 != 0 : place >= rope.pairs;
  const int64_t pair = rope.interleaved ? place / 2 : place - (second ? rope.pairs : 0);
  return RopeRotated(read(channel), read(second ? rope.First(pair) : rope.Second(pair)),
                     CosSinOf(-(offset * rope.frequencies[pair])), second);
}

// Takes a block through its threads' offsets, starting with `turned`, which its queries have and
// which it updates. All threads call score(now) for each offset; `now` is true once, at the
// thread's own, unless it is not `wanted`. Between those, all call turn(), which must end with a
// barrier. `slots` is as for BlockReduce.
template <int kThreads, class Score, class Turn>
KVS_DEVICE void ForEachOffset(bool wanted, int32_t offset, int32_t& turned, int64_t* slots,
                              const Score& score, const Turn& turn) {
  constexpr int64_t kNone = -kInt64Max;
  for (;;) {
    const bool now = wanted && offset == turned;
    score(now);
    wanted = wanted && !now;
    const int64_t next = BlockReduce<kThreads>(wanted ? int64_t{offset} : kNone, Larger(), slots);
    if (next == kNone) return;
    turned = static_cast<int32_t>(next);
    turn();
  }
}

}  // namespace kvs::gpu
