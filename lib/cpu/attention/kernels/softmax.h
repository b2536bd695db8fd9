// The online softmax of one query row over one tile of 64 scores.
#pragma once

#include "cpu/runtime/kernels/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

inline constexpr int64_t kTileVectors = kTileTokens / kLanes;
using TileRow = Floats[kTileVectors];

HWY_INLINE void LoadRow(const float* from, TileRow& row) {
  KVS_UNROLL
  for (int64_t v = 0; v < kTileVectors; ++v) row[v] = LoadFloats(from + v * kLanes);
}

HWY_INLINE void StoreRow(const TileRow& row, float* to) {
  KVS_UNROLL
  for (int64_t v = 0; v < kTileVectors; ++v) StoreFloats(row[v], to + v * kLanes);
}

// Adding this to x leaves round(x) + 127, a float's exponent field, in the low bits.
inline constexpr float kExponentRounder = 0x1.8p23F + 127;
// 2^x for x in [-0.5, 0.5], from the highest power down. The cubic is within 1.1e-4.
inline constexpr float kExp2Quintic[] = {1.32647271e-3F, 9.67151286e-3F, 5.55073375e-2F,
                                         0.240222421F,   0.693146978F,   1.0F};
inline constexpr float kExp2Cubic[] = {5.50089e-2F, 0.2422110F, 0.6932829F, 1.0F};

template <size_t kTerms, int kCount>
HWY_INLINE void Polynomial(const float (&terms)[kTerms], const Floats (&x)[kCount],
                           Floats (&y)[kCount]) {
  for (int v = 0; v < kCount; ++v) y[v] = Splat(terms[0]);
  KVS_UNROLL
  for (size_t term = 1; term < kTerms; ++term) {
    for (int v = 0; v < kCount; ++v) y[v] = Pinned(hn::MulAdd(y[v], x[v], Splat(terms[term])));
  }
}

// Leaves x - round(x) in `x`, and 2^round(x) in `whole`, which is 0 from -127 down.
template <int kCount>
HWY_INLINE void SplitExponents(Floats (&x)[kCount], Floats (&whole)[kCount]) {
  const Floats rounder = Splat(kExponentRounder);
  for (int v = 0; v < kCount; ++v) x[v] = AtLeast(Splat(-127), x[v]);
  for (int v = 0; v < kCount; ++v) whole[v] = Pinned(hn::Add(x[v], rounder));
  for (int v = 0; v < kCount; ++v) x[v] = Pinned(hn::Sub(x[v], hn::Sub(whole[v], rounder)));
  for (int v = 0; v < kCount; ++v) whole[v] = AsFloats(hn::ShiftLeft<23>(AsInts(whole[v])));
}

// 2^x for x <= 0, within 2e-7. It is exactly 1 at 0, and exactly 0 from -127 down to -infinity.
// Each step waits for the one before, so several vectors take them together.
template <int kCount>
HWY_INLINE void Exp2(Floats (&x)[kCount]) {
  Floats whole[kCount];
  Floats power[kCount];
  SplitExponents(x, whole);
  Polynomial(kExp2Quintic, x, power);
  for (int v = 0; v < kCount; ++v) x[v] = hn::Mul(power[v], whole[v]);
}

HWY_INLINE Floats Exp2(Floats x) {
  Floats one[1] = {x};
  Exp2(one);
  return one[0];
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
HWY_INLINE float SampledSum(const float* weights, const float* bias) {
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

// Turns scores into weights, times `scales` if kScaled, and returns the unscaled weights' lane
// sums.
template <bool kScaled>
HWY_INLINE Floats Exponentiate(float* scores, float max, const float* scales) {
  const Floats shift = Splat(max);
  Floats sum = hn::Zero(kF32);
  for (int64_t at = 0; at < kTileTokens; at += 4 * kLanes) {
    Floats weights[4];
    for (int v = 0; v < 4; ++v) weights[v] = hn::Sub(LoadFloats(scores + at + v * kLanes), shift);
    Exp2(weights);
    sum = hn::Add(sum, hn::Add(hn::Add(weights[0], weights[1]), hn::Add(weights[2], weights[3])));
    for (int v = 0; v < 4; ++v) {
      if constexpr (kScaled) weights[v] = hn::Mul(weights[v], LoadFloats(scales + at + v * kLanes));
      StoreFloats(weights[v], scores + at + v * kLanes);
    }
  }
  return sum;
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
