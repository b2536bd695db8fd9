// The online softmax of one row, whose scores are spread over a few lanes.
#pragma once

#include "gpu/attention/kernels/tile_block.h"

namespace kvs::gpu {

// Weights are rounded to 16 bits, so they are scaled to near the top of f16's range: gfx90a flushes
// those below 2^-14 to 0. Multiplied by values' scales they can have any size, so a row then keeps
// its sums in a unit that suits the largest.
//
// along(visit) calls visit(score, column) for each of this lane's scores. Every lane of the warp
// must make each call. Lanes::Across reduces over the lanes that share the row.
template <class Lanes>
struct RunningRowOver {
  static constexpr float kHeadroom = 14;
  static constexpr float kLeastUnit = 0x1p-120F;

  // Turns logits into weights. Returns the factor for the sums so far.
  template <class Along>
  KVS_DEVICE float OnlineSoftmax(Along along, bool raise) {
    float max = -kF32Max;
    along([&](float score, int) { max = fmaxf(max, score); });
    max = Lanes::Across(max, Larger());
    // Subtracting the headroom from a huge logit would round, so it is then left out.
    if (raise && fabsf(max) < 0x1p20F) max -= kHeadroom;
    max = fmaxf(max, total.max);
    const float rescale = FastExp2(total.max - max);
    float sum = 0;
    along([&](float& score, int) {
      score = FastExp2(score - max);
      sum += score;
    });
    total.max = max;
    total.sum = fmaf(total.sum, rescale, sum);
    return rescale;
  }

  template <class Along, class IsSampled>
  KVS_DEVICE void CountSampled(Along along, float rescale, IsSampled is_sampled) {
    total.sampled *= rescale;
    along([&](float weight, int column) { total.sampled += is_sampled(column) ? weight : 0; });
  }

  // Multiplies the weights by their values' scales. Returns what takes the place of `rescale`.
  template <class Along>
  KVS_DEVICE float ScaleWeights(Along along, float rescale, const float* scales) {
    float largest = 0;
    along([&](float& weight, int column) {
      weight *= scales[column];
      largest = fmaxf(largest, fabsf(weight));
    });
    const float before = Unit() * rescale;
    least_unit =
        fmaxf(fmaxf(least_unit * rescale, kLeastUnit), Lanes::Across(largest, Larger()) * 0x1p-14F);
    const float inverse = InverseOfPower(Unit());
    along([&](float& weight, int) { weight *= inverse; });
    return before * inverse;
  }

  // The short form of OnlineSoftmax and ScaleWeights, which needs no reduction. It keeps the
  // maximum and the unit, so it lets a weight pass 1. If one of the warp's is too large for that,
  // it changes nothing and returns false.
  template <int kCount>
  KVS_DEVICE bool WeighWithoutRescaling(float (&scores)[kCount], const float (&scales)[kCount]) {
    constexpr float kMostSum = 32;
    const float inverse = InverseOfPower(Unit());
    float weights[kCount];
    float sum = 0;
    float largest = 0;
    KVS_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const float weight = FastExp2(scores[i] - total.max);
      sum += weight;
      weights[i] = weight * scales[i] * inverse;
      largest = fmaxf(largest, fabsf(weights[i]));
    }
    if (Ballot(!(sum <= kMostSum && largest <= kF16Max)) != 0) return false;
    total.sum += sum;
    KVS_UNROLL
    for (int i = 0; i < kCount; ++i) scores[i] = weights[i];
    return true;
  }

  KVS_DEVICE float Unit() const { return PowerOfTwoAbove(least_unit); }

  KVS_DEVICE RowTotal WholeTotal(bool listed) const {
    return {total.max, Lanes::Across(total.sum, Plus()),
            listed ? Lanes::Across(total.sampled, Plus()) : 0};
  }

  RowTotal total = EmptyTotal();  // Its sums are over this lane's columns.
  float least_unit = kLeastUnit;
};

// A row of matrix.h's sums.
struct TileRowLanes {
  template <class Combine>
  static KVS_DEVICE float Across(float value, Combine combine) {
    return AcrossRow(value, combine);
  }
};
using RunningRow = RunningRowOver<TileRowLanes>;

// Of total_of(0) to total_of(count - 1).
template <class TotalOf>
KVS_DEVICE RowTotal JoinTotals(int count, TotalOf total_of) {
  RowTotal joined = EmptyTotal();
  for (int part = 0; part < count; ++part) joined.max = fmaxf(joined.max, total_of(part).max);
  for (int part = 0; part < count; ++part) {
    const RowTotal total = total_of(part);
    const float share = FastExp2(total.max - joined.max);
    joined.sum += total.sum * share;
    joined.sampled += total.sampled * share;
  }
  return joined;
}

}  // namespace kvs::gpu
