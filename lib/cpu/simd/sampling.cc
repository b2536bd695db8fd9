// From estimated scores to each token's chance of being drawn. Errors here add variance and not
// bias, since attention divides by the very chance that the draw used, so the arithmetic is rough.
#include "cpu/simd/softmax.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

// No token's weight is 0, however far below the others it is estimated.
constexpr float kLeastWeight = 0x1p-80F;

HWY_INLINE Floats UpperHalves(Ints pairs) {
  return AsFloats(hn::AndNot(hn::Set(kI32, 0xFFFF), pairs));
}

}  // namespace

// Two vectors of weights share one of `packed`, as bf16.
SpanWeight WeighSpan(float* scores, int64_t count, float softcap, uint32_t* packed) {
  if (softcap != 0) SoftCap(scores, count, softcap);
  Floats largest = Splat(-kF32Max);
  for (int64_t at = 0; at < count; at += kTileTokens) {
    TileRow row;
    LoadRow(scores + at, row);
    largest = hn::Max(largest, LargestOf(row));
  }
  const float max = MaxOf(largest);
  // Read as a float, (x + 127) * 2^23 follows 2^x by straight lines, within 6%.
  const auto rough_exp2 = [&](int64_t at) HWY_ATTR {
    const Floats exponent = hn::Max(Splat(-100), hn::Sub(LoadFloats(scores + at), Splat(max)));
    return hn::NearestInt(hn::MulAdd(exponent, Splat(0x1p23F), Splat(127 * 0x1p23F)));
  };
  Floats sum = hn::Zero(kF32);
  for (int64_t at = 0; at < count; at += 2 * kLanes) {
    const Ints lower = rough_exp2(at);
    const Ints upper = rough_exp2(at + kLanes);
    sum = hn::Add(sum, hn::Add(AsFloats(lower), AsFloats(upper)));
    hn::StoreU(
        hn::Or(hn::ShiftRight<16>(hn::BitCast(kU32, lower)), hn::BitCast(kU32, UpperHalves(upper))),
        kU32, packed + at / 2);
  }
  return {max, SumOf(sum)};
}

void SumWeights(const uint32_t* packed, int64_t row_stride, std::span<const float> factors,
                int64_t count, float* weights) {
  [[maybe_unused]] const ScopedFlushToZero flush;
  for (int64_t at = 0; at < count; at += kTileTokens) {
    TileRow sums;
    for (Floats& sum : sums) sum = Splat(kLeastWeight);
    const uint32_t* row = packed + at / 2;
    for (const float factor : factors) {
      KVS_UNROLL
      for (int64_t v = 0; v < kTileVectors; v += 2) {
        const Ints pairs = AsInts(hn::LoadU(kU32, row + v / 2 * kLanes));
        sums[v] = hn::MulAdd(AsFloats(hn::ShiftLeft<16>(pairs)), Splat(factor), sums[v]);
        sums[v + 1] = hn::MulAdd(UpperHalves(pairs), Splat(factor), sums[v + 1]);
      }
      row += row_stride;
    }
    KVS_UNROLL
    for (int64_t v = 0; v < kTileVectors; ++v) StoreFloats(sums[v], weights + at + v * kLanes);
  }
}

Tally TallyWeights(const float* weights, int64_t count, float certain_from) {
  constexpr int64_t kFloatSumTokens = 4096;
  Ints certain = hn::Zero(kI32);
  double uncertain = 0;
  for (int64_t at = 0; at < count;) {
    Floats sums[4] = {hn::Zero(kF32), hn::Zero(kF32), hn::Zero(kF32), hn::Zero(kF32)};
    for (const int64_t end = std::min(at + kFloatSumTokens, count); at < end; at += 4 * kLanes) {
      for (int v = 0; v < 4; ++v) {
        const Floats weight = LoadFloats(weights + at + v * kLanes);
        const auto sure = hn::Ge(weight, Splat(certain_from));
        certain = hn::Sub(certain, AsInts(hn::VecFromMask(kF32, sure)));
        sums[v] = hn::Add(sums[v], hn::IfThenZeroElse(sure, weight));
      }
    }
    uncertain += SumOf(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
  }
  return {hn::GetLane(hn::SumOfLanes(kI32, certain)), uncertain};
}

void ToChances(const float* weights, int64_t count, float factor, uint32_t* chances) {
  for (int64_t at = 0; at < count; at += kLanes) {
    const Floats chance =
        hn::Min(hn::Mul(LoadFloats(weights + at), Splat(factor * kCertain)), Splat(kCertain));
    const Ints rounded =
        hn::Clamp(hn::NearestInt(chance), hn::Set(kI32, 1), hn::Set(kI32, kCertain));
    hn::StoreU(hn::BitCast(kU32, rounded), kU32, chances + at);
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
