// Brings a round's tiles of sealed fib4 pages into registers. While a warp works on one tile, the
// next two are in flight: on NVIDIA to a ring in its room, and on AMD straight to other registers.
#pragma once

#include "gpu/attention/kernels/warp/pairs.h"
#include "gpu/attention/kernels/warp/round.h"

namespace kvs::gpu {

template <int kDim>
struct StreamedTile {
  LaneCodes<kDim, kStreamedEncoding, kKeySide> keys;
  LaneCodes<kDim, kStreamedEncoding, kValueSide> values;
  Chunk scales[2];  // Of the 8 tokens from FirstOwnEight().
};

inline constexpr int kStreamStages = WarpShape::kStages;

// The round's tiles come in order, one to a turn: StartTurn, and then, if a tile is left, TakeKeys
// and TakeRest, after which those parts of tile(turn) are ready. Turns
// count modulo kTurns, and must be constants once loops are unrolled. Every lane makes each call.
#if KVS_LAYOUT_MMA
template <int kDim>
class PageStream {
 public:
  static constexpr int kTurns = 1;

  KVS_DEVICE explicit PageStream(const WarpRound<kDim>& round)
      : round_(round), unfetched_(round.tiles) {
    KVS_NO_UNROLL
    for (int stage = 0; stage < kStreamStages; ++stage) Fetch(stage);
  }

  KVS_DEVICE void StartTurn(int /*turn*/) {}

  KVS_DEVICE const StreamedTile<kDim>& tile(int /*turn*/) const { return held_; }

  KVS_DEVICE void TakeKeys() {
    AwaitCopies<kStreamStages - 1>();
    SyncWarp();
    held_.keys.Load(RowsIn(stage_, kKeySide), Rows(kKeySide));
  }

  // The stage is then all in registers, so it is refilled at once.
  KVS_DEVICE void TakeRest() {
    held_.values.Load(RowsIn(stage_, kValueSide), Rows(kValueSide));
    KVS_UNROLL
    for (int side = kKeySide; side <= kValueSide; ++side)
      held_.scales[side] = Read<Chunk>(&round_.room.streamed_scales[stage_][side][FirstOwnEight()]);
    SyncWarp();
    Fetch(stage_);
    stage_ = (stage_ + 1) % kStreamStages;
  }

 private:
  static KVS_DEVICE StagedRows Rows(int side) {
    constexpr StagedRows kKeys = StagedRows::Of(kKeySide, kStreamedEncoding, kDim);
    constexpr StagedRows kValues = StagedRows::Of(kValueSide, kStreamedEncoding, kDim);
    return side == kKeySide ? StagedRows(kKeys) : StagedRows(kValues);
  }
  static constexpr int kRowBytes = kDim * PairBits(kStreamedEncoding) / 16;

  KVS_DEVICE uint8_t* RowsIn(uint32_t stage, int side) const {
    const int stage_bytes = Rows(kKeySide).bytes() + Rows(kValueSide).bytes();
    return round_.room.At(sizeof(WarpRoom) + stage * stage_bytes + side * Rows(kKeySide).bytes());
  }

  // It commits a group even if no tile is left, so that a wait can count groups.
  KVS_DEVICE void Fetch(uint32_t stage) {
    if (!unfetched_.empty()) {
      const auto stored = round_.StoredAt(unfetched_.Pop(), kRowBytes, kRowBytes);
      const int own = sizeof(Chunk) * LaneIndex();
      KVS_UNROLL
      for (int side = kKeySide; side <= kValueSide; ++side) {
        uint8_t* const to = RowsIn(stage, side) + (own + Rows(side).PaddingBefore(own / kRowBytes));
        const Chunk* const from = reinterpret_cast<const Chunk*>(stored.rows[side]) + LaneIndex();
        constexpr int kCopyTokens = kLanes * sizeof(Chunk) / kRowBytes;
        KVS_UNROLL
        for (int copy = 0; copy < kWarpTokens / kCopyTokens; ++copy)
          CopyChunkAsync(to + Rows(side).Offset(copy * kCopyTokens), from + copy * kLanes);
      }
      constexpr int kSideBytes = kWarpTokens * kScaleBytes;
      if (own < 2 * kSideBytes) {
        CopyChunkAsync(reinterpret_cast<uint8_t*>(round_.room.streamed_scales[stage]) + own,
                       (own < kSideBytes ? stored.scales[kKeySide] : stored.scales[kValueSide]) +
                           own % kSideBytes);
      }
    }
    CommitCopies();
  }

  const WarpRound<kDim>& round_;
  TileQueue unfetched_;
  uint32_t stage_ = 0;
  StreamedTile<kDim> held_;
};
#else
template <int kDim>
class PageStream {
 public:
  // Registers take turns, since moving a tile between them would wait for its loads.
  static constexpr int kTurns = kStreamStages + 1;

  KVS_DEVICE explicit PageStream(const WarpRound<kDim>& round)
      : round_(round), unfetched_(round.tiles) {
    AwaitFlatLoads();
    KVS_UNROLL
    for (int stage = 0; stage < kStreamStages; ++stage) Fetch(held_[stage]);
  }

  KVS_DEVICE void StartTurn(int turn) { Fetch(held_[(turn + kStreamStages) % kTurns]); }
  KVS_DEVICE const StreamedTile<kDim>& tile(int turn) const { return held_[turn]; }
  KVS_DEVICE void TakeKeys() {}
  KVS_DEVICE void TakeRest() {}

 private:
  // A wait counts loads, so it must not skip any. Past the end it loads the last tile again.
  KVS_DEVICE void Fetch(StreamedTile<kDim>& tile) {
    constexpr StagedRows kRows{kDim * PairBits(kStreamedEncoding) / 16};
    const auto stored = round_.StoredAt(unfetched_.front(), kRows.row_bytes, kRows.row_bytes);
    TileQueue rest = unfetched_;
    rest.Pop();
    if (!rest.empty()) unfetched_ = rest;
    tile.keys.Load(InGlobalMemory(stored.rows[kKeySide]), kRows);
    tile.values.Load(InGlobalMemory(stored.rows[kValueSide]), kRows);
    KVS_UNROLL
    for (int side = kKeySide; side <= kValueSide; ++side) {
      tile.scales[side] =
          Read<Chunk>(InGlobalMemory(stored.scales[side]) + FirstOwnEight() * kScaleBytes);
    }
  }

  const WarpRound<kDim>& round_;
  TileQueue unfetched_;
  StreamedTile<kDim> held_[kTurns];
};
#endif

}  // namespace kvs::gpu
