// Turns pairs of channels by RoPE's angles.
#pragma once

#include "backend/rope.h"
#include "gpu/primitives/collectives.h"
#include "gpu/primitives/octets.h"

namespace kvs::gpu {

// One channel of a pair, given the other.
KVS_DEVICE float RopeRotated(float own, float other, CosSin angle, bool second) {
  return own * angle.cosine + (second ? other : -other) * angle.sine;
}

// One channel of a vector that is turned by so many positions. read(channel) gives it unturned.
template <class Reader>
KVS_DEVICE float TurnedBy(const RopeRule& rope, int64_t positions, int channel,
                          const Reader& read) {
  const int64_t partner = positions != 0 ? rope.Partner(channel) : channel;
  if (partner == channel) return read(channel);
  return RopeRotated(read(channel), read(partner), TurnOf(rope, rope.PairOf(channel), positions),
                     partner < channel);
}

// One channel of a query that is turned back by `offset` positions.
KVS_DEVICE float TurnedChannel(const RopeRule& rope, int32_t offset, const Tensor& queries,
                               const uint8_t* query, int channel) {
  return TurnedBy(rope, -int64_t{offset}, channel, [&](int64_t at) {
    return ReadFloat(queries.type, query + at * queries.strides[3]);
  });
}

// value(first) to value(first + 7). Moving them in keeps the code short without indexing registers.
template <class Value>
KVS_DEVICE Octet OctetOf(int first, const Value& value) {
  Octet octet{};
  KVS_NO_UNROLL
  for (int channel = first; channel < first + 8; ++channel) {
    KVS_UNROLL
    for (int i = 0; i < 7; ++i) octet.values[i] = octet.values[i + 1];
    octet.values[7] = value(channel);
  }
  return octet;
}

// A value that fitted in a type can be turned to a little more.
KVS_DEVICE float ClampedTo(Type type, float value) {
  const float limit = type == Type::kF16 ? kF16Max : kBf16Max;
  return fminf(fmaxf(value, -limit), limit);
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
