// Rounds queries and weights to the integers that multiply staged codes, in staging.h's order and
// as finely as the sums of their products allow.
#pragma once

#include <algorithm>
#include <array>

#include "cpu/attention/kernels/softmax.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

inline constexpr int64_t kCodedWeightStride = kTileTokens / 2;

// Rounds a rotated query in place. A score is then gain * product + offset.
void QuantiseQuery(const CpuCodec& keys, float* query, float* temporary, float& gain,
                   float& offset);

// Rounds [rows, 64] weights into [rows, kCodedWeightStride]. An output is then gain * product.
// `gains` has room for a multiple of four rows.
//
// Rounding to nearest would drop every weight far below the tile's peak, and move equal ones all
// the same way. So each weight carries the rounding error of the one before it, starting from a
// dither that varies with `tile_number`. A tile then keeps its total, and no weight is biased.
void QuantiseWeights(const CpuCodec& values, const float* weights, int64_t rows,
                     int64_t tile_number, int32_t* coded, float* gains);

// The steps of QuantiseWeights, for a kernel that spreads them over its own.

// Limits on sums of integer products, with room for the rounding of their operands.
inline constexpr float kLargestLaneSum = 0x1.fp30F;
constexpr float WordBudget(float largest_level, float rounding) {
  return 32767 / largest_level - rounding;
}

// The sums of the weights that meet in one word over four steps; only their largest matters.
HWY_INLINE Floats WeightWordSums(const TileRow& weights) {
  constexpr int64_t kQuarter = kTileVectors / 4;
  constexpr int64_t kPairs = std::max<int64_t>(2 * kQuarter, 4);
  Floats pairs[kPairs];
  KVS_UNROLL
  for (int64_t v = 0; v < kPairs; ++v) {
    const int64_t first = v % kQuarter + v / kQuarter % 2 * 2 * kQuarter;
    pairs[v] = hn::Add(weights[first], weights[first + kQuarter]);
  }
  return hn::Max(JoinBlocks<Adding>(pairs), JoinBlocks<Adding>(pairs + kPairs - 4));
}

HWY_INLINE Floats LaneSums(const TileRow& row) {
  Floats sum = row[0];
  KVS_UNROLL
  for (int64_t v = 1; v < kTileVectors; ++v) sum = hn::Add(sum, row[v]);
  return sum;
}

// In [-0.5, 0.5): evenly spaced across the lanes, and moved by the golden ratio for each tile.
HWY_INLINE Floats DitherOf(int64_t tile_number) {
  static constexpr auto kSpread = [] {
    std::array<uint32_t, kLanes> spread{};
    for (uint32_t lane = 0; lane < kLanes; ++lane)
      spread[lane] = (2 * lane + 1) * static_cast<uint32_t>(0x80000000U / kLanes);
    return spread;
  }();
  const auto turn = hn::Set(kU32, static_cast<uint32_t>(tile_number) * 0x9E3779B9U);
  const Ints phase = AsInts(hn::Add(hn::LoadU(kU32, kSpread.data()), turn));
  return hn::Mul(hn::ConvertTo(kF32, hn::ShiftRight<8>(phase)), Splat(0x1p-24F));
}

// Each lane rounds the running sum of its weights, and codes the differences.
template <int kPerLane>
HWY_INLINE void PackWeights(const float* weights, Floats factor, Floats dither, int32_t* coded) {
  constexpr int64_t kSteps = kTileTokens / kPerLane;
  Floats sum = dither;
  Ints before = hn::Zero(kI32);
  KVS_UNROLL
  for (int64_t step = 0; step < kSteps; step += kLanes) {
    Ints lanes = hn::Zero(kI32);
    KVS_UNROLL
    for (int64_t part = kPerLane - 1; part >= 0; --part) {
      sum = hn::MulAdd(LoadFloats(weights + step + part * kSteps), factor, sum);
      const Ints rounded = RoundToInts(sum);
      lanes = hn::Add(hn::ShiftLeft<32 / kPerLane>(lanes), hn::Sub(rounded, before));
      before = rounded;
    }
    hn::StoreU(lanes, kI32, coded + step);
  }
}

// Chooses the rounding of four rows at a time, so that their reductions and divisions share
// vectors.
template <int kPerLane>
class WeightRanges {
 public:
  HWY_INLINE WeightRanges() {
    for (int r = 0; r < 4; ++r) peaks_[r] = sums_[r] = hn::Zero(kF32);
  }

  HWY_INLINE void Measure(int64_t r, const TileRow& weights) {
    peaks_[r] = LargestOf(weights);
    if constexpr (kSumsInWords) sums_[r] = WeightWordSums(weights);
    if constexpr (kPerLane == 2) sums_[r] = LaneSums(weights);
  }

  // Writes four factors for PackWeights, and four gains.
  HWY_INLINE void Fit(const CpuCodec& codec, float* factors, float* gains) const {
    const auto level = static_cast<float>(codec.largest_staged);
    const Quad tiny = hn::Set(kQuad, 1e-34F);
    const Quad peak = hn::Max(JoinEach<Maximising>(peaks_), tiny);
    // The peak's code. The running sum's own rounding may add 1 to it.
    Quad top = hn::Set(kQuad, kPerLane == 4 ? kLargestWeightByte - 1 : 32766);
    if constexpr (kSumsInWords || kPerLane == 2) {
      const Quad sum = kSumsInWords ? JoinEach<Maximising>(sums_) : JoinEach<Adding>(sums_);
      const float budget = kSumsInWords ? WordBudget(level, 8) : kLargestLaneSum / level;
      top = hn::Min(top, hn::Mul(hn::Set(kQuad, budget), hn::Div(peak, hn::Max(sum, tiny))));
    }
    top = hn::Floor(top);  // Equal weights, a common case, then round without error.
    hn::StoreU(hn::Div(top, peak), kQuad, factors);
    hn::StoreU(hn::Mul(hn::Div(peak, top), hn::Set(kQuad, codec.staged_size)), kQuad, gains);
  }

 private:
  static constexpr bool kSumsInWords = kPerLane == 4 && kValueByteSteps > 1;

  Floats peaks_[4];
  Floats sums_[4];  // Of weights whose products are added up together.
};

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
