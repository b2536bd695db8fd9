// The online softmax of one query row over one tile, whose 64 scores stay in registers.
#pragma once

#include <algorithm>

#include "cpu/simd/functions.h"
#include "hwy/contrib/math/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

inline constexpr int64_t kTileVectors = kTileTokens / kLanes;
using TileRow = Floats[kTileVectors];

// 2^x for x <= 0, within 2e-7. It is exactly 1 at 0, and exactly 0 from -127 down to -infinity.
HWY_INLINE Floats Exp2(Floats x) {
  // Adding this leaves round(x) + 127, a float's exponent field, in the low bits.
  const Floats rounder = Splat(0x1.8p23F + 127);
  x = hn::Max(Splat(-127), x);
  const Floats shifted = hn::Add(x, rounder);
  const Floats fraction = hn::Sub(x, hn::Sub(shifted, rounder));
  Floats power = Splat(1.32647271e-3F);
  for (const float coefficient :
       {9.67151286e-3F, 5.55073375e-2F, 0.240222421F, 0.693146978F, 1.0F}) {
    power = hn::MulAdd(power, fraction, Splat(coefficient));
  }
  return hn::Mul(power, AsFloats(hn::ShiftLeft<23>(AsInts(shifted))));
}

HWY_INLINE Floats LargestOf(const TileRow& row) {
  Floats even = row[0];
  Floats odd = row[1];
  KVS_UNROLL
  for (int64_t v = 2; v < kTileVectors; v += 2) {
    even = hn::Max(even, row[v]);
    odd = hn::Max(odd, row[v + 1]);
  }
  return hn::Max(even, odd);
}

inline HWY_NOINLINE void SoftCap(float* scores, float cap) {
  for (int64_t at = 0; at < kTileTokens; at += kLanes) {
    const Floats ratio =
        hn::Clamp(hn::Div(LoadFloats(scores + at), Splat(cap)), Splat(-20), Splat(20));
    StoreFloats(hn::Mul(Splat(cap), hn::Tanh(kF32, ratio)), scores + at);
  }
}

// Hides tokens outside [begin, end) by replacing their scores, which may be NaN.
HWY_INLINE void Hide(TileRow& scores, int64_t begin, int64_t end) {
  const Floats first = Splat(static_cast<float>(begin));
  const Floats last = Splat(static_cast<float>(end));
  Floats token = hn::Iota(kF32, 0);
  KVS_UNROLL
  for (Floats& score : scores) {
    score = hn::IfThenElse(hn::And(hn::Ge(token, first), hn::Lt(token, last)), score,
                           Splat(-kInfinity));
    token = hn::Add(token, Splat(kLanes));
  }
}

// Turns base-2 scores into weights relative to the running maximum, and adds them to the row's lane
// sums. Returns the factor by which earlier weights shrink. The maximum starts finite.
HWY_INLINE float Exponentiate(TileRow& scores, float& max, float* lane_sums) {
  float keep = 1;
  if (const Floats largest = LargestOf(scores); !hn::AllFalse(kF32, hn::Gt(largest, Splat(max)))) {
    const float raised = MaxOf(largest);
    keep = hn::GetLane(Exp2(Splat(max - raised)));
    max = raised;
  }
  const Floats shift = Splat(max);
  Floats sum = hn::Zero(kF32);
  KVS_UNROLL
  for (Floats& score : scores) {
    score = Exp2(hn::Sub(score, shift));
    sum = hn::Add(sum, score);
  }
  StoreFloats(hn::MulAdd(LoadFloats(lane_sums), Splat(keep), sum), lane_sums);
  return keep;
}

// Rounds weights to integers up to `largest`, `kPerLane` to a lane in staging.h's order. Returns
// what 1 stands for.
template <int kPerLane>
HWY_INLINE float QuantiseWeights(const TileRow& weights, float largest, int32_t* packed) {
  constexpr int64_t kVectors = kTileVectors / kPerLane;
  const float peak = std::max(MaxOf(LargestOf(weights)), 1e-34F);
  const Floats factor = Splat(largest / peak);
  KVS_UNROLL
  for (int64_t v = 0; v < kVectors; ++v) {
    Ints lanes = hn::NearestInt(hn::Mul(weights[v + (kPerLane - 1) * kVectors], factor));
    KVS_UNROLL
    for (int part = kPerLane - 2; part >= 0; --part) {
      const Ints rounded = hn::NearestInt(hn::Mul(weights[v + part * kVectors], factor));
      lanes = hn::Or(hn::ShiftLeft<32 / kPerLane>(lanes), rounded);
    }
    hn::StoreU(lanes, kI32, packed + v * kLanes);
  }
  return peak / largest;
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
