// Brings a round's tiles into the warp's room one at a time, in any format and from any source.
#pragma once

#include "gpu/attention/kernels/warp/round.h"

namespace kvs::gpu {

// Every lane must make each call.
template <int kDim>
class StagedTiles {
 public:
  KVS_DEVICE explicit StagedTiles(WarpRound<kDim>& round)
      : round_(round), call_(round.call), pass_(round.pass), room_(round.room) {
    if (!IsWholePages(pass_)) return;
    PrefetchNext();
    if (pass_.centred) round_.FindMeans();
  }

  // The tile lasts until the next call.
  KVS_DEVICE WarpTile Take() {
    WarpTile tile = round_.Next();
    SyncWarp();
    IsWholePages(pass_) ? TakeRun(tile) : Gather(tile);
    CommitCopies();
    AwaitCopies<0>();
    SyncWarp();
    return tile;
  }

 private:
  KVS_DEVICE const WarpSide& Staged(int side) const { return round_.memory.sides[side]; }
  static KVS_DEVICE bool OwnTokenIsSeen(const WarpTile& tile) {
    return (tile.seen >> LaneIndex() & 1) != 0;
  }

  // Calls visit(side, the tile's rows, this lane's scale or null) for a tile of whole pages.
  template <class Visit>
  KVS_DEVICE void ForEachRun(int place, Visit visit) const {
    const auto stored =
        round_.StoredAt(place, Staged(kKeySide).rows.row_bytes, Staged(kValueSide).rows.row_bytes);
    KVS_UNROLL
    for (int side = kKeySide; side <= kValueSide; ++side) {
      const bool scaled = call_.sources[kSealedPages][side].scales != nullptr;
      visit(side, InGlobalMemory(stored.rows[side]),
            scaled ? stored.scales[side] + LaneIndex() * kScaleBytes : nullptr);
    }
  }

  KVS_DEVICE void PrefetchNext() const {
    if (round_.tiles.empty()) return;
    ForEachRun(round_.tiles.front(), [&](int side, const uint8_t* rows, const uint8_t* scale) {
      KVS_UNROLL
      for (int byte = LaneIndex() * kPrefetchBytes, i = 0; i < kDim / 64;
           ++i, byte += kLanes * kPrefetchBytes) {
        if (byte < kWarpTokens * Staged(side).rows.row_bytes) Prefetch(rows + byte);
      }
      if (scale != nullptr) Prefetch(scale);
    });
  }

  KVS_DEVICE void TakeRun(WarpTile& tile) const {
    uint16_t scales[2] = {};
    ForEachRun(tile.place, [&](int side, const uint8_t* rows, const uint8_t* scale) {
      CopyRun(Staged(side), rows);
      if (scale != nullptr) scales[side] = Read<uint16_t>(InGlobalMemory(scale));
    });
    PrefetchNext();
    if (!tile.clear) round_.WriteBiases(round_.OwnTokenOf(tile), tile);
    KVS_UNROLL
    for (int side = kKeySide; side <= kValueSide; ++side)
      room_.scales[side][LaneIndex()] = FromBf16(scales[side]);
  }

  KVS_DEVICE uint8_t* PlaceOfChunk(const WarpSide& staged, int chunk) const {
    return room_.At(staged.tile + 16 * chunk +
                    staged.rows.PaddingBefore(chunk * staged.chunk_inverse >> 16));
  }

  KVS_DEVICE void CopyRun(const WarpSide& staged, const uint8_t* rows) const {
    constexpr int kTogether = 4;
    const int chunks = staged.rows.chunks();
    const Chunk* from = reinterpret_cast<const Chunk*>(rows) + LaneIndex();
    KVS_NO_UNROLL
    for (int chunk = LaneIndex(); chunk < chunks;) {
      KVS_UNROLL
      for (int i = 0; i < kTogether; ++i, chunk += kLanes, from += kLanes) {
        if (chunk < chunks) CopyChunkAsync(PlaceOfChunk(staged, chunk), from);
      }
    }
  }

  // A token that no row sees may be NaN, which no weight would cancel, so it becomes zeros.
  KVS_DEVICE void Gather(WarpTile& tile) const {
    const int head = WarpBlock<kDim>::job().kv_head;
    const Token token = round_.OwnTokenOf(tile);
    if (!tile.clear) round_.WriteBiases(token, tile);
    const bool seen = OwnTokenIsSeen(tile);
    const uint8_t* key = nullptr;
    uint32_t scales[2] = {};
    KVS_UNROLL
    for (int side = kKeySide; side <= kValueSide; ++side) {
      const SourceSide& source = call_.sources[token.source][side];
      const uint8_t* row = seen ? source.rows + token.Offset(source.strides, head) : nullptr;
      if (side == kKeySide) key = row;
      CopyRows(Staged(side), row);
      if (seen && source.scales != nullptr) scales[side] = ReadScaleBits(source, token, head);
    }
    tile.sampled = Ballot(token.bias > 0);
    if (pass_.centred) {
      FindMeanLogits<kDim>(call_.mean_type, seen ? MeanBeside(call_, key, token.position) : nullptr,
                           room_.means);
    }
    KVS_UNROLL
    for (int side = kKeySide; side <= kValueSide; ++side)
      room_.scales[side][LaneIndex()] = ScaleFromBits(pass_, scales[side]);
  }

  KVS_DEVICE void CopyRows(const WarpSide& staged, const uint8_t* own_row) const {
    KVS_NO_UNROLL
    for (int chunk = LaneIndex(); chunk < staged.rows.chunks(); chunk += kLanes) {
      const int token = chunk * staged.chunk_inverse >> 16;
      const auto row = reinterpret_cast<uintptr_t>(Shuffle(own_row, token));
      const int byte = 16 * chunk - token * staged.rows.row_bytes;
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the row may be null.
      const auto* from = reinterpret_cast<const Chunk*>(row + byte);
      CopyChunkAsync(PlaceOfChunk(staged, chunk), from, row != 0);
    }
  }

  WarpRound<kDim>& round_;
  const AttentionCall& call_;
  const KeyPass& pass_;
  WarpRoom& room_;
};

}  // namespace kvs::gpu
