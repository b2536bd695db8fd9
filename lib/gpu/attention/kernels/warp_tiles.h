// Finds a warp's tiles, and brings them into its room one at a time.
#pragma once

#include "gpu/attention/kernels/warp_queries.h"

namespace kvs::gpu {

// What the scores need to know of a tile, besides its room.
struct WarpTile {
  int place;         // In its round.
  bool clear;        // If not, the room has its biases.
  uint32_t sampled;  // A bit for each listed token with a positive bias.
};

// A round is one tile for each lane, which tests if it is visible. Every lane must make each call.
template <int kDim>
class WarpRound {
 public:
  // Its first tile starts at the token `origin`.
  KVS_DEVICE WarpRound(const AttentionCall& call, const KeyPass& pass, const WarpMemory& memory,
                       WarpRoom& room, uint32_t origin)
      : call_(call), pass_(pass), memory_(memory), room_(room), origin_(origin) {
    const Job& job = B::job();
    const int64_t first = FirstToken(LaneIndex());
    const RowRange sealed = job.request.sealed;
    const bool another_pass =
        !pass.Has(kSealedPages) && !pass.listed && job.request.gaps.entries == 0 &&
        first >= sealed.first * kPageTokens &&
        first + kWarpTokens <=
            std::min((sealed.first + sealed.count) * kPageTokens, job.request.paged_tokens);
    const int ends = another_pass ? 0 : EndsFound(call, pass, job, first, kWarpTokens);
    wanted_ = Ballot(ends > 0);
    clear_ = Ballot(ends == 2 && IsClear(job, first, kWarpTokens));
    if (!whole_pages() || wanted_ == 0) return;
    if (ends > 0) {
      const SourceSide& keys = Source(kKeySide);
      head_ = job.request.table[first / kPageTokens].id() * keys.strides[0] +
              job.kv_head * keys.strides[2];
    }
    PrefetchNext();
    if (!pass.centred) return;
    const uint8_t* mean = Source(kKeySide).rows + (head_ + call.mean_offset);
    FindMeanLogits<kDim>(call.mean_type, ends > 0 ? mean : nullptr, room_.means);
  }

  KVS_DEVICE bool empty() const { return wanted_ == 0; }

  // The tile lasts until the next call.
  KVS_DEVICE WarpTile Take() {
    WarpTile tile{NextPlace(), false, 0};
    tile.clear = (clear_ >> tile.place & 1) != 0;
    wanted_ &= wanted_ - 1;
    SyncWarp();
    whole_pages() ? TakeRun(tile) : Gather(tile);
    CommitCopies();
    AwaitCopies<0>();
    SyncWarp();
    return tile;
  }

 private:
  using B = WarpBlock<kDim>;

  // If so, a tile is one contiguous run of bytes, with no unused slots.
  KVS_DEVICE bool whole_pages() const {
    return pass_.sources == 1 << kSealedPages && !pass_.listed;
  }
  KVS_DEVICE const SourceSide& Source(int side) const { return call_.sources[kSealedPages][side]; }
  KVS_DEVICE int NextPlace() const { return CountBits(~wanted_ & (wanted_ - 1)); }
  KVS_DEVICE uint32_t FirstToken(int place) const {
    return origin_ + place * memory_.warps * kWarpTokens;
  }

  // Calls visit(side, the tile's rows, its scales or null) for a tile of whole pages.
  template <class Visit>
  KVS_DEVICE void ForEachRun(int place, Visit visit) const {
    const int64_t head = Shuffle(head_, place);
    const auto slot = static_cast<int>(FirstToken(place) % kPageTokens);
    KVS_UNROLL
    for (int side = kKeySide; side <= kValueSide; ++side) {
      const SourceSide& source = Source(side);
      visit(side, InGlobalMemory(source.rows + (head + slot * source.codec.row_bytes)),
            source.scales == nullptr ? nullptr : source.scales + (head + slot * kScaleBytes));
    }
  }

  KVS_DEVICE void PrefetchNext() const {
    if (wanted_ == 0) return;
    ForEachRun(NextPlace(), [&](int side, const uint8_t* rows, const uint8_t* scales) {
      KVS_UNROLL
      for (int byte = LaneIndex() * kPrefetchBytes, i = 0; i < kDim / 64;
           ++i, byte += kLanes * kPrefetchBytes) {
        if (byte < 16 * memory_.sides[side].tile_chunks) Prefetch(rows + byte);
      }
      if (scales != nullptr) Prefetch(scales + LaneIndex() * kScaleBytes);
    });
  }

  KVS_DEVICE void TakeRun(const WarpTile& tile) const {
    uint16_t scales[2] = {};
    ForEachRun(tile.place, [&](int side, const uint8_t* rows, const uint8_t* stored_scales) {
      CopyRun(memory_.sides[side], rows);
      if (stored_scales != nullptr)
        scales[side] = Read<uint16_t>(InGlobalMemory(stored_scales) + LaneIndex() * kScaleBytes);
    });
    PrefetchNext();
    const bool seen = tile.clear || WriteBiases(FindToken(call_, pass_, B::job(), OwnIndex(tile)));
    KVS_UNROLL
    for (int side = kKeySide; side <= kValueSide; ++side)
      room_.scales[side][LaneIndex()] = seen ? FromBf16(scales[side]) : 0;
  }

  KVS_DEVICE void CopyRun(const WarpSide& staged, const uint8_t* rows) const {
    constexpr int kTogether = 4;
    const int lane = LaneIndex();
    const int step = staged.step;
    uint8_t* to =
        room_.At(staged.tile + 16 * lane + (lane * staged.chunk_inverse >> 16) * staged.padding);
    const Chunk* from = reinterpret_cast<const Chunk*>(rows) + lane;
    KVS_NO_UNROLL
    for (int left = staged.tile_chunks - lane; left > 0; left -= kTogether * kLanes) {
      KVS_UNROLL
      for (int i = 0; i < kTogether; ++i, to += step, from += kLanes) {
        if (i * kLanes < left) CopyChunkAsync(to, from);
      }
    }
  }

  // A token that no row sees may be NaN, which no weight would cancel, so it becomes zeros.
  KVS_DEVICE void Gather(WarpTile& tile) const {
    const Job& job = B::job();
    const Token token = FindToken(call_, pass_, job, OwnIndex(tile));
    const bool seen = tile.clear || WriteBiases(token);
    const uint8_t* key = nullptr;
    uint32_t scales[2] = {};
    KVS_UNROLL
    for (int side = kKeySide; side <= kValueSide; ++side) {
      const SourceSide& source = call_.sources[token.source][side];
      const uint8_t* row = seen ? source.rows + token.Offset(source.strides, job.kv_head) : nullptr;
      if (side == kKeySide) key = row;
      CopyRows(memory_.sides[side], row);
      if (seen && source.scales != nullptr)
        scales[side] = ReadScaleBits(source, token, job.kv_head);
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
    uint8_t* const to = room_.At(staged.tile);
    KVS_NO_UNROLL
    for (int chunk = LaneIndex(); chunk < staged.tile_chunks; chunk += kLanes) {
      const int token = chunk * staged.chunk_inverse >> 16;
      const auto row = reinterpret_cast<uintptr_t>(Shuffle(own_row, token));
      const int byte = 16 * (chunk - token * staged.row_chunks);
      // NOLINTNEXTLINE(performance-no-int-to-ptr): the row may be null.
      const auto* from = reinterpret_cast<const Chunk*>(row + byte);
      CopyChunkAsync(to + (16 * chunk + token * staged.padding), from, row != 0);
    }
  }

  KVS_DEVICE int64_t OwnIndex(const WarpTile& tile) const {
    return FirstToken(tile.place) + LaneIndex();
  }

  // Returns whether any row sees this lane's token.
  KVS_DEVICE bool WriteBiases(const Token& token) const {
    bool seen = false;
    KVS_NO_UNROLL
    for (int row = 0; row < B::job().rows.count; ++row) {
      const float bias = KeyBias(call_.options, B::terms()[row], token.position);
      seen |= bias != -kInfinity;
      room_.biases[row][LaneIndex()] = WithBias(token.bias, bias);
    }
    return seen;
  }

  const AttentionCall& call_;
  const KeyPass& pass_;
  const WarpMemory& memory_;
  WarpRoom& room_;
  uint32_t origin_;
  uint32_t wanted_;  // A bit for each tile that is still to come.
  uint32_t clear_;
  int64_t head_ = 0;  // Where, among the sealed pages, the head of this lane's tile lies.
};

}  // namespace kvs::gpu
