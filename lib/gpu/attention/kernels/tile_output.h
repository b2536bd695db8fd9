// The end of a block: its sums pass through shared memory, and leave in whole chunks.
#pragma once

#include "gpu/attention/kernels/tile_softmax.h"

namespace kvs::gpu {

template <class T>
class TileOutput {
 public:
  // Every thread of the block must make the call, after its last use of the tiles.
  static KVS_DEVICE void Write(const AttentionCall& call, const KeyPass& pass,
                               RunningSoftmax<T>& softmax) {
    const SourceSide& values = call.sources[pass.first_source][kValueSide];
    TileScores<T>::ForEachRow([&](int row_tile, int slot) {
      const RowTotal total = softmax.rows[row_tile][slot].WholeTotal(T::kDecode && pass.listed);
      if (LeadsRow() && T::FirstChannel() == 0)
        TotalOf(T::kDecode ? T::ScorePart() : 0, T::Row(row_tile, slot)) = total;
    });
    SyncBlock();
    if (const int row = ThreadOfRun(T::job()); row < T::job().rows.count)
      targets()[row] = CloseRow(call, T::job(), row, JoinedTotal(row));

    float factors[T::kRowTiles][kLaneRows];
    TileScores<T>::ForEachRow([&](int row_tile, int slot) {
      float factor = T::IsScaled(call, pass, kValueSide) ? softmax.rows[row_tile][slot].Unit() : 1;
      if (T::kDecode)
        factor *= FastExp2(softmax.rows[row_tile][slot].total.max - JoinedTotal(RowAt(slot)).max);
      factors[row_tile][slot] = factor;
    });
    const bool by_lines = T::kDecode && pass.memory.sides[kValueSide].route == Route::kRegisters;
    KVS_NO_UNROLL
    for (int turn = 0; turn < kTurns; ++turn) {
      if (T::ScorePart() * kTurns / T::kScoreParts == turn)
        Stage(softmax, factors, OperandUnit(values.codec), by_lines, T::kDecode && turn > 0);
      SyncBlock();
      if (T::kDecode && turn + 1 < kTurns) continue;
      Store(call, T::kDecode ? 0 : turn * kStagedRows);
      SyncBlock();
    }
  }

 private:
  // In decode each warp adds its sums in turn. In prefill, half of the rows fit over the queries.
  static constexpr int kTurns = T::kDecode ? T::kScoreParts : 2;
  static constexpr int kStagedRows = T::kDecode ? T::kRows : T::kRows / 2;
  static constexpr int kPitch = T::kDim + 4;
  static constexpr int kTotals = (T::kDecode ? T::kScoreParts : 1) * T::kRows;
  static_assert(4 * kStagedRows * kPitch + (kTotals + T::kRows) * 16 <=
                T::kRows * T::kPitch + TileShape::kLeastSpareBytes);

  static KVS_DEVICE float* Staged(int row) {
    return reinterpret_cast<float*>(T::queries()) + row * kPitch;
  }
  static KVS_DEVICE RowTotal& TotalOf(int warp, int row) {
    return reinterpret_cast<RowTotal*>(Staged(kStagedRows))[warp * T::kRows + row];
  }
  static KVS_DEVICE RowTarget* targets() {
    return reinterpret_cast<RowTarget*>(&TotalOf(0, kTotals));
  }

  static KVS_DEVICE RowTotal JoinedTotal(int row) {
    if (!T::kDecode) return TotalOf(0, row);
    return JoinTotals(T::kScoreParts, [row](int warp) { return TotalOf(warp, row); });
  }

  // See AccumulateFib4 for sums that are `by_lines`.
  static KVS_DEVICE void Stage(const RunningSoftmax<T>& softmax,
                               const float (&factors)[T::kRowTiles][kLaneRows], float unit,
                               bool by_lines, bool adds) {
    KVS_UNROLL
    for (int row_tile = 0; row_tile < T::kRowTiles; ++row_tile) {
      KVS_UNROLL
      for (int element = 0; element < kLaneSums; ++element) {
        const int slot = RowSlot(element);
        float* to = Staged(T::Row(row_tile, slot) % kStagedRows) + T::FirstChannel() +
                    ColumnAt(element) * (by_lines ? T::kSteps : 1);
        KVS_UNROLL
        for (int tile = 0; tile < T::kValueSteps; ++tile) {
          float& sum = to[tile * (by_lines ? 1 : kTile)];
          sum = fmaf(softmax.sums[row_tile][tile].values[element] * unit, factors[row_tile][slot],
                     adds ? sum : 0);
        }
      }
    }
  }

  static KVS_DEVICE void Store(const AttentionCall& call, int first_row) {
    const int channel = ThreadOfRun(T::job()) % T::kRowChunks * 8;
    KVS_NO_UNROLL
    for (int row = ThreadOfRun(T::job()) / T::kRowChunks;
         row < kStagedRows && first_row + row < T::job().rows.count && channel < call.value_dim;
         row += T::kThreads / T::kRowChunks) {
      WriteToTarget(call.results, targets()[first_row + row], Read<Octet>(Staged(row) + channel),
                    channel);
    }
  }
};

}  // namespace kvs::gpu
