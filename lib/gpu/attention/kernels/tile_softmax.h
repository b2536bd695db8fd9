// The online softmax of a warp's rows, and their sums of values.
#pragma once

#include "gpu/attention/kernels/running_row.h"
#include "gpu/attention/kernels/tile_scores.h"
#include "gpu/primitives/parked_sums.h"

namespace kvs::gpu {

template <class T>
struct RunningSoftmax {
  using Scores = TileScores<T>;
  using Tokens = TileTokens<T::kTokens>;
  using Parked = ParkedSums<T::kRowTiles * kLaneRows, T::kValueSteps * kLaneSums / kLaneRows>;

  KVS_DEVICE RunningSoftmax() : sums{} {}

  // Turns logits into weights, and rescales what has been summed.
  KVS_DEVICE void Take(Scores& scores, const Tokens& tokens, bool scaled, bool listed) {
    float factors[T::kRowTiles][kLaneRows];
    const auto for_each_row = [&](auto work) {
      Scores::ForEachRow([&](int row_tile, int slot) {
        work(
            rows[row_tile][slot], [&](auto visit) { scores.Along(row_tile, slot, visit); },
            factors[row_tile][slot]);
      });
    };
    for_each_row([&](RunningRow& row, auto along, float& factor) {
      factor = row.OnlineSoftmax(along, T::kType == Type::kF16 && !scaled);
    });
    if (T::kDecode && listed) {
      for_each_row([&](RunningRow& row, auto along, float factor) {
        row.CountSampled(along, factor, [&](int column) { return tokens.biases[column] > 0; });
      });
    }
    if (scaled) {
      for_each_row([&](RunningRow& row, auto along, float& factor) {
        factor = row.ScaleWeights(along, factor, tokens.scales[kValueSide]);
      });
    }
    bool changed = false;
    Scores::ForEachRow([&](int row_tile, int slot) { changed |= factors[row_tile][slot] != 1; });
    // Not on AMD, whose compiler would keep two copies of the sums across the branch.
    if (kCopiesAsynchronously && !changed) return;
    KVS_UNROLL
    for (int row_tile = 0; row_tile < T::kRowTiles; ++row_tile)
      ScaleRows(sums[row_tile], factors[row_tile]);
  }

  KVS_DEVICE void Park(Parking when, Parked& parked) {
    Scores::ForEachRow([&](int row_tile, int slot) {
      RunningRow& row = rows[row_tile][slot];
      parked.Settle(when, row_tile * kLaneRows + slot, row.total.max, row.Unit(), row.total.sum,
                    [&](auto visit) { AlongRow(sums[row_tile], slot, visit); });
    });
  }

  Sums sums[T::kRowTiles][T::kValueSteps];
  RunningRow rows[T::kRowTiles][kLaneRows];
};

}  // namespace kvs::gpu
