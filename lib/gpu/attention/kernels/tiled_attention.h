// FlashAttention-2's loop, for prefill and for split-K decode. Compressed keys are attended in
// their rotated space, and the reduction turns the sums back.
#pragma once

#include "gpu/attention/kernels/tile_output.h"
#include "gpu/attention/kernels/tile_pipeline.h"
#include "gpu/attention/kernels/tile_queries.h"
#include "gpu/attention/kernels/tile_unpacking.h"

namespace kvs::gpu {

template <class KernelParams, class T>
struct TiledAttention : KernelOf<KernelParams, T::kThreads, T::Shape().variant()> {
  static constexpr int kOccupancy = T::Shape().Occupancy();

  static KVS_DEVICE void Run(const KernelParams& params) {
    const AttentionCall& call = params.call;
    int split = 0;
    const KeyPass& pass = call.passes[PassIndex(call, split)];
    if (!StartJob(call, pass, split, RowsOfBlock(call.blocks, 1, T::kRows), T::job())) return;
    if (ThreadIndex() < 2) T::route(ThreadIndex()) = pass.memory.sides[ThreadIndex()];
    RunningSoftmax<T> softmax;
    typename RunningSoftmax<T>::Parked parked;
    constexpr int kRound = T::kThreads * T::kTokens;
    static_assert(kRound <= kTokensToPark);
    RoundCounter rounds = 0;
    KVS_NO_UNROLL
    do {
      LoadQueries<T>(call, pass);
      if (!T::kPlain) FillTables(call, pass);
      KVS_NO_UNROLL
      for (RoundCounter origin = T::job().begin / T::kTokens * T::kTokens;
           origin < static_cast<uint32_t>(T::job().end);) {
        const int tiles = ListTiles<T>(call, pass, origin);
        if (tiles > 0) AttendTiles(call, pass, tiles, softmax);
        const Parking when(rounds, kTokensToPark / kRound,
                           T::job().end == T::job().split_end &&
                               origin + kRound >= static_cast<uint32_t>(T::job().end));
        rounds = rounds + 1;
        if (when.due) softmax.Park(when, parked);
        origin = origin + kRound;
      }
    } while (StartNextRun(call, pass, T::job()));
    TileOutput<T>::Write(call, pass, softmax);
  }

 private:
  // With WMMA, both halves of a warp would look up the same codes.
  static constexpr bool kMayUseRegisters = T::kDecode && T::kType == Type::kF16 && kDepthGroups > 1;

  static KVS_DEVICE void FillTables(const AttentionCall& call, const KeyPass& pass) {
    KVS_NO_UNROLL
    for (int side = kKeySide; side <= kValueSide; ++side) {
      const SideRoute& route = pass.memory.sides[side];
      if (route.table == 0 || (side == kValueSide && route.table == pass.memory.sides[0].table))
        continue;
      FillTable<T>(call.sources[kSealedPages][side].codec, route);
    }
  }

  static KVS_DEVICE void AttendTiles(const AttentionCall& call, const KeyPass& pass, int tiles,
                                     RunningSoftmax<T>& softmax) {
    TilePipeline<T> pipeline(call, pass, tiles);
    KVS_NO_UNROLL
    for (int tile = 0; tile < tiles; ++tile) {
      const auto& tokens = pipeline.TokensOf(tile);
      const bool busy = T::kDecode || T::FirstRow() < T::job().rows.count;
      const uint8_t* keys = pipeline.Take(2 * tile);
      const uint32_t later_scale = pipeline.FindTokens(tile + pass.memory.lead());
      if (!T::kPlain && pass.centred && (pass.listed || tile % MeanScores<T>::kCount == 0))
        MeanScores<T>::Find(call, pass, tile, tiles, tokens);
      keys = Unpacked<T>(call, pass, kKeySide, tokens, keys);

      RowOperand weights[T::kRowTiles][T::kColumnTiles] = {};
      if (busy) {
        TileScores<T> scores{};
        Score(T::route(kKeySide), keys, scores);
        scores.Scale(call, pass, tokens, tile);
        if (const ListedTile listed{T::list()[tile]}; !listed.clear())
          scores.Mask(call.options, pass, tokens, listed.first());
        softmax.Take(scores, tokens, T::IsScaled(call, pass, kValueSide), pass.listed);
        KVS_UNROLL
        for (int at = 0; at < T::kRowTiles * T::kColumnTiles; ++at) {
          weights[at / T::kColumnTiles][at % T::kColumnTiles] =
              ToOperand<T::kType>(scores.sums[at / T::kColumnTiles][at % T::kColumnTiles]);
        }
      }

      const uint8_t* values =
          Unpacked<T>(call, pass, kValueSide, tokens, pipeline.Take(2 * tile + 1));
      if (busy) AccumulateValues(T::route(kValueSide), values, weights, softmax);
      pipeline.KeepScale(tile + pass.memory.lead(), later_scale);
    }
    SyncBlock();
  }

  static KVS_DEVICE void Score(const SideRoute& side, const uint8_t* keys, TileScores<T>& scores) {
    if constexpr (kMayUseRegisters) {
      if (side.route == Route::kRegisters) {
        KVS_UNROLL
        for (int tile = 0; tile < T::kColumnTiles; ++tile) {
          ScoreFib4<T>(side, keys + (T::FirstColumn() + tile * kTile) * side.pitch,
                       scores.sums[0][tile]);
        }
        return;
      }
    }
    const uint8_t* const queries = T::queries() + T::FirstRow() * T::kPitch;
    keys += T::FirstColumn() * T::kPitch;
    KVS_UNROLL
    for (int step = 0; step < T::kSteps; ++step) {
      RowOperand rows[T::kRowTiles];
      KVS_UNROLL
      for (int row = 0; row < T::kRowTiles; ++row)
        rows[row] = LoadRows(queries + (row * T::kPitch + 2 * step) * kTile, T::kPitch);
      KVS_UNROLL
      for (int tile = 0; tile < T::kColumnTiles; ++tile) {
        const ColumnOperand columns =
            LoadColumns(keys + (tile * T::kPitch + 2 * step) * kTile, T::kPitch);
        KVS_UNROLL
        for (int row = 0; row < T::kRowTiles; ++row)
          Multiply<T::kType>(scores.sums[row][tile], rows[row], columns);
      }
    }
  }

  static KVS_DEVICE void AccumulateValues(
      const SideRoute& side, const uint8_t* values,
      const RowOperand (&weights)[T::kRowTiles][T::kColumnTiles], RunningSoftmax<T>& softmax) {
    if constexpr (kMayUseRegisters) {
      if (side.route == Route::kRegisters) {
        KVS_UNROLL
        for (int tile = 0; tile < T::kColumnTiles; ++tile) {
          AccumulateFib4<T>(side, values + (T::FirstColumn() + tile * kTile) * side.pitch,
                            weights[0][tile], softmax.sums[0]);
        }
        return;
      }
    }
    values += T::FirstColumn() * T::kPitch + 2 * T::FirstChannel();
    KVS_UNROLL
    for (int tile = 0; tile < T::kColumnTiles; ++tile) {
      KVS_UNROLL
      for (int step = 0; step < T::kValueSteps; ++step) {
        const ColumnOperand columns =
            LoadColumnsTransposed(values + (tile * T::kPitch + 2 * step) * kTile, T::kPitch);
        KVS_UNROLL
        for (int row = 0; row < T::kRowTiles; ++row)
          Multiply<T::kType>(softmax.sums[row][step], weights[row][tile], columns);
      }
    }
  }
};

}  // namespace kvs::gpu
