// Finds a warp's tiles, a round of 32 at a time. A lane tests whether one of them is visible.
#pragma once

#include "gpu/attention/kernels/warp/queries.h"

namespace kvs::gpu {

// What the scores need to know of a tile, besides its room.
struct WarpTile {
  int place;             // In its round.
  bool clear;            // If not, the room has its biases.
  uint32_t seen = ~0U;   // A bit for each token that some row sees.
  uint32_t sampled = 0;  // A bit for each listed token with a positive bias.
};

// The tiles of a round that are still to come.
struct TileQueue {
  KVS_DEVICE bool empty() const { return places == 0; }
  KVS_DEVICE int front() const { return CountBits(~places & (places - 1)); }
  KVS_DEVICE int Pop() {
    const int place = front();
    places &= places - 1;
    return place;
  }

  uint32_t places;
};

// Every lane must make each call.
template <int kDim>
class WarpRound {
 public:
  static constexpr int kTiles = 32;

  // Its first tile starts at the token `origin`.
  KVS_DEVICE WarpRound(const AttentionCall& call, const KeyPass& pass, const WarpMemory& memory,
                       WarpRoom& room, uint32_t origin)
      : call(call), pass(pass), memory(memory), room(room), origin_(origin) {
    const Job& job = B::job();
    const int64_t first = FirstToken(OwnPlace());
    const bool another_pass = IsLeftToSealedPass(pass, job.request, {first, first + kWarpTokens});
    const int ends = another_pass ? 0 : EndsFound(call, pass, job, first, kWarpTokens);
    tiles.places = Ballot(ends > 0);
    clear_ = Ballot(ends == 2 && IsClear(job, first, kWarpTokens));
    if (IsWholePages(pass) && ends > 0)
      half_page_ = 2 * job.request.table[first / kPageTokens].id() + first / kWarpTokens % 2;
  }

  // Of a tile of whole pages: its rows, and its scales if it has any.
  struct Stored {
    const uint8_t* rows[2];
    const uint8_t* scales[2];
  };
  KVS_DEVICE Stored StoredAt(int place, int key_bytes, int value_bytes) const {
    const uint32_t half_page = Shuffle(half_page_, place);
    const int64_t head = HeadOffset(half_page);
    const uint32_t slot = half_page % 2 * kWarpTokens;
    Stored stored;
    KVS_UNROLL
    for (int side = kKeySide; side <= kValueSide; ++side) {
      const SourceSide& source = call.sources[kSealedPages][side];
      stored.rows[side] =
          source.rows + (head + slot * (side == kKeySide ? key_bytes : value_bytes));
      stored.scales[side] = source.scales + (head + slot * kScaleBytes);
    }
    return stored;
  }

  // For whole pages that are centred, before the first tile is taken.
  KVS_DEVICE void FindMeans() const {
    const uint8_t* mean =
        call.sources[kSealedPages][kKeySide].rows + (HeadOffset(half_page_) + call.mean_offset);
    const bool wanted = (tiles.places >> OwnPlace() & 1) != 0;
    FindMeanLogits<kDim>(call.mean_type, wanted ? mean : nullptr, room.means);
  }

  KVS_DEVICE WarpTile Next() {
    const int place = tiles.Pop();
    return {place, (clear_ >> place & 1) != 0};
  }

  KVS_DEVICE Token OwnTokenOf(const WarpTile& tile) const {
    return FindToken(call, pass, B::job(), int64_t{FirstToken(tile.place)} + OwnPlace());
  }

  // For a tile that is not clear. Rows that only fill a set see nothing.
  KVS_DEVICE void WriteBiases(const Token& token, WarpTile& tile) const {
    bool seen = false;
    SyncWarp();
    KVS_NO_UNROLL
    for (int row = 0; row < B::job().rows.count || row % kSetRows != 0; ++row) {
      const float bias = KeyBias(call.options, B::terms()[row], token.position);
      seen |= bias != -kInfinity;
      room.biases[row][OwnPlace()] = WithBias(token.bias, bias);
    }
    SyncWarp();
    tile.seen = Ballot(seen);
  }

  const AttentionCall& call;
  const KeyPass& pass;
  const WarpMemory& memory;
  WarpRoom& room;
  TileQueue tiles;

 private:
  using B = WarpBlock<kDim>;

  KVS_DEVICE uint32_t FirstToken(int place) const {
    return origin_ + place * memory.warps * kWarpTokens;
  }
  KVS_DEVICE int64_t HeadOffset(uint32_t half_page) const {
    const SourceSide& keys = call.sources[kSealedPages][kKeySide];
    return half_page / 2 * keys.strides[0] + B::job().kv_head * keys.strides[2];
  }

  uint32_t origin_;
  uint32_t clear_;
  uint32_t half_page_ = 0;  // Twice the id of the page of this lane's tile, plus which half it is.
};

}  // namespace kvs::gpu
