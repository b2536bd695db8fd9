// The online softmax of one query row over one tile of 64 scores.
#pragma once

#include <utility>

#include "cpu/simd/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

inline constexpr int64_t kTileVectors = kTileTokens / kLanes;
using TileRow = Floats[kTileVectors];

HWY_INLINE void LoadRow(const float* from, TileRow& row) {
  KVS_UNROLL
  for (int64_t v = 0; v < kTileVectors; ++v) row[v] = LoadFloats(from + v * kLanes);
}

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

HWY_INLINE void AddBias(float* scores, const float* bias) {
  for (int64_t at = 0; at < kTileTokens; at += kLanes)
    StoreFloats(hn::Add(LoadFloats(scores + at), LoadFloats(bias + at)), scores + at);
}

// The summed weights of the tokens whose bias is positive.
HWY_INLINE float RaisedSum(const float* weights, const float* bias) {
  Floats sum = hn::Zero(kF32);
  for (int64_t at = 0; at < kTileTokens; at += kLanes) {
    sum = hn::Add(sum, hn::IfThenElseZero(hn::Gt(LoadFloats(bias + at), hn::Zero(kF32)),
                                          LoadFloats(weights + at)));
  }
  return SumOf(sum);
}

// Replaces the other tokens' numbers, which may be NaN.
HWY_INLINE void KeepOnly(TokenBits seen, float hidden, float* scores) {
  HWY_ALIGN int32_t lane_bits[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) lane_bits[lane] = 1 << lane;
  const Ints bit = hn::Load(kI32, lane_bits);
  for (int64_t at = 0; at < kTileTokens; at += kLanes) {
    const auto kept = hn::TestBit(hn::Set(kI32, static_cast<int32_t>(seen >> at)), bit);
    StoreFloats(hn::IfThenElse(hn::RebindMask(kF32, kept), LoadFloats(scores + at), Splat(hidden)),
                scores + at);
  }
}

// Raises the running maximum, which starts finite, over these base-2 scores. Returns the factor by
// which earlier weights shrink.
HWY_INLINE float RaiseMaximum(const float* scores, float& max) {
  TileRow row;
  LoadRow(scores, row);
  const Floats largest = LargestOf(row);
  if (HWY_LIKELY(hn::AllFalse(kF32, hn::Gt(largest, Splat(max))))) return 1;
  const float before = std::exchange(max, MaxOf(largest));
  return hn::GetLane(Exp2(Splat(before - max)));
}

// Turns scores into weights, times `scales` if kScaled, and returns the unscaled weights' lane
// sums.
template <bool kScaled>
HWY_INLINE Floats Exponentiate(float* scores, float max, const float* scales) {
  const Floats shift = Splat(max);
  Floats sum = hn::Zero(kF32);
  KVS_UNROLL
  for (int64_t at = 0; at < kTileTokens; at += kLanes) {
    const Floats weight = Exp2(hn::Sub(LoadFloats(scores + at), shift));
    sum = hn::Add(sum, weight);
    StoreFloats(kScaled ? hn::Mul(weight, LoadFloats(scales + at)) : weight, scores + at);
  }
  return sum;
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
