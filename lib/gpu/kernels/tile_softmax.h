// The online softmax of a warp's rows, and their sums of values.
#pragma once

#include "gpu/kernels/tile_scores.h"

namespace kvs::gpu {

// Weights are rounded to 16 bits, so they are raised to near the top of f16's range: gfx90a takes
// those below 2^-14 as 0. Values with scales have weights of any size, and a row keeps its sums in
// a unit that suits the largest.
template <class T>
struct RunningSoftmax {
  using Scores = TileScores<T>;
  using Tokens = TileTokens<T::kTokens>;

  static constexpr float kHeadroom = 14;
  static constexpr float kLeastUnit = 0x1p-120F;

  KVS_DEVICE RunningSoftmax() : sums{} {
    Scores::ForEachRow([&](int row_tile, int slot) {
      totals[row_tile][slot] = EmptyTotal();
      least_units[row_tile][slot] = kLeastUnit;
    });
  }

  // Turns logits into weights, and rescales what has been summed.
  KVS_DEVICE void Take(Scores& scores, const Tokens& tokens, bool scaled, bool listed) {
    float factors[T::kRowTiles][kLaneRows];
    Scores::ForEachRow([&](int row_tile, int slot) {
      RowTotal& total = totals[row_tile][slot];
      float max = ReduceRow(scores.sums[row_tile], slot, -kF32Max, Larger());
      // Beside a huge logit, the headroom would be rounded.
      if (T::kType == Type::kF16 && !scaled && fabsf(max) < 0x1p20F) max -= kHeadroom;
      max = fmaxf(max, total.max);
      const float fading = factors[row_tile][slot] = FastExp2(total.max - max);
      float sum = 0;
      scores.Along(row_tile, slot, [&](float& score, int) {
        score = FastExp2(score - max);
        sum += score;
      });
      total.max = max;
      total.sum = fmaf(total.sum, fading, sum);
    });
    if (T::kDecode && listed) {
      Scores::ForEachRow([&](int row_tile, int slot) {
        float& raised = totals[row_tile][slot].raised;
        raised *= factors[row_tile][slot];
        scores.Along(row_tile, slot, [&](float weight, int column) {
          raised += tokens.biases[column] > 0 ? weight : 0;
        });
      });
    }
    if (scaled) {
      Scores::ForEachRow([&](int row_tile, int slot) {
        factors[row_tile][slot] =
            ScaleWeights(scores, tokens, row_tile, slot, factors[row_tile][slot]);
      });
    }
    bool changed = false;
    Scores::ForEachRow([&](int row_tile, int slot) { changed |= factors[row_tile][slot] != 1; });
    // Across a branch, AMD's compiler would keep two copies of the sums.
    if (kCopiesAsynchronously && !changed) return;
    KVS_UNROLL
    for (int row_tile = 0; row_tile < T::kRowTiles; ++row_tile)
      ScaleRows(sums[row_tile], factors[row_tile]);
  }

  KVS_DEVICE float Unit(int row_tile, int slot) const {
    return PowerOfTwoAbove(least_units[row_tile][slot]);
  }

  Sums sums[T::kRowTiles][T::kSteps];
  RowTotal totals[T::kRowTiles][kLaneRows];  // Their sums are over this lane's columns.
  float least_units[T::kRowTiles][kLaneRows];

 private:
  // Returns the factor for the sums so far.
  KVS_DEVICE float ScaleWeights(Scores& scores, const Tokens& tokens, int row_tile, int slot,
                                float fading) {
    float largest = 0;
    scores.Along(row_tile, slot, [&](float& weight, int column) {
      weight *= tokens.scales[kValueSide][column];
      largest = fmaxf(largest, fabsf(weight));
    });
    const float before = Unit(row_tile, slot) * fading;
    float& least = least_units[row_tile][slot];
    least = fmaxf(fmaxf(least * fading, kLeastUnit), AcrossRow(largest, Larger()) * 0x1p-14F);
    const float inverse = InverseOfPower(Unit(row_tile, slot));
    scores.Along(row_tile, slot, [&](float& weight, int) { weight *= inverse; });
    return before * inverse;
  }
};

}  // namespace kvs::gpu
