// The online softmax of one query row over one tileof 64 scores.
#pragma once

#include <utility>

#include "cpu/simd/functions.h"
#include "hwy/contrib/math/math-inl.h"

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

inline HWY_NOINLINE void SoftCap(float* scores, int64_t count, float cap) {
  for (int64_t at = 0; at < count; at += kLanes) {
    const Floats ratio =
        hn::Clamp(hn::Div(LoadFloats(scores + at), Splat(cap)), Splat(-20), Splat(20));
    StoreFloats(hn::Mul(Splat(cap), hn::Tanh(kF32, ratio)), scores + at);
  }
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

// Hides tokens outside [begin, end) by replacing their scores, which may be NaN.
HWY_INLINE void Hide(float* scores, int64_t begin, int64_t end) {
  const Floats first = Splat(static_cast<float>(begin));
  const Floats last = Splat(static_cast<float>(end));
  Floats token = hn::Iota(kF32, 0);
  for (int64_t at = 0; at < kTileTokens; at += kLanes, token = hn::Add(token, Splat(kLanes))) {
    const auto visible = hn::And(hn::Ge(token, first), hn::Lt(token, last));
    StoreFloats(hn::IfThenElse(visible, LoadFloats(scores + at), Splat(-kInfinity)), scores + at);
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
