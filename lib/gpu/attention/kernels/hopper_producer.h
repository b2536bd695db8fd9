// FlashAttention-3's producer: one warp brings the keys, and another the values.
#pragma once

#include "gpu/attention/kernels/hopper_tiles.h"

namespace kvs::gpu {

template <int kDim>
class HopperProducer {
 public:
  KVS_DEVICE HopperProducer(const HopperParams& params, int side)
      : params_(params), memory_(*Shared<HopperMemory>()), side_(side) {}

  KVS_DEVICE void Run() const {
    HopperPipeline& pipeline = memory_.pipelines[side_];
    const KeyTiles<kTokens> tiles(memory_.job);
    int cleaned = 0;
    for (int index = 0; index < tiles.count(); ++index) {
      const KeyTile tile = tiles[index];
      const Box box = FindBox(tile);
      const int stage = HopperPipeline::Stage(index);
      uint8_t* to = HopperTiles() + StageOffset(kShape, side_, stage);
      // Keys outside the job are masked, but such values must be zeroed: 0 times NaN is NaN.
      const bool clean = side_ == kValueSide && (tile.begin > 0 || tile.end % box.tokens != 0);
      uint64_t* barrier = clean ? &pipeline.landed : &pipeline.full[stage];

      if (LaneIndex() == 0) {
        AwaitPhase(&pipeline.empty[stage], HopperPipeline::Parity(index) ^ 1);
        ArriveExpecting(barrier, kShape.tile_bytes());
      }
      SyncWarp();
      if (LaneIndex() * box.tokens < kTokens) CopyBox(box, to, barrier);
      if (!clean) continue;
      AwaitPhase(barrier, cleaned++ & 1);
      Clear(to, 0, tile.begin);
      Clear(to, tile.end, static_cast<int>(RoundUp(tile.end, box.tokens)));
      FenceAsyncProxy();
      SyncWarp();
      if (LaneIndex() == 0) Arrive(&pipeline.full[stage]);
    }
  }

 private:
  static constexpr HopperShape kShape{Type::kF16, kDim};
  static constexpr int kTokens = kShape.tokens();
  static constexpr int kSlabs = kDim / HopperShape::kSlabChannels;

  struct Box {
    int tokens;
    int source;
    int slot;
    int page;
  };

  // Lane i has the tile's box i. One with none of the job's tokens lies outside the tensor, so it
  // reads nothing and brings zeros.
  KVS_DEVICE Box FindBox(const KeyTile& tile) const {
    const AttentionCall& call = params_.call;
    const KeyPass& pass = call.passes[0];
    const int tokens = tile.paged ? params_.page_box_tokens : kPageTokens;
    const int first = LaneIndex() * tokens;
    const int own = std::max(first, tile.begin);
    Token token;
    if (own < std::min(first + tokens, tile.end))
      token = FindToken(call, pass, memory_.job, tile.first + own);
    if (!token.found()) return {tokens, tile.paged ? pass.first_source : kNewRows, 0, -1};
    const bool one_entry = call.sources[token.source][side_].strides[0] == 0;
    return {tokens, token.source, static_cast<int>(token.slot) - (own - first),
            one_entry ? 0 : token.page};
  }

  KVS_DEVICE void CopyBox(const Box& box, uint8_t* tile, uint64_t* barrier) const {
    KVS_UNROLL
    for (int slab = 0; slab < kSlabs; ++slab) {
      CopyBoxAsync(tile + (slab * kTokens + LaneIndex() * box.tokens) * kSlabRowBytes,
                   params_.maps[box.source][side_], slab * HopperShape::kSlabChannels, box.slot,
                   memory_.job.kv_head, box.page, barrier);
    }
  }

  // The swizzle moves chunks only within a token's row.
  static KVS_DEVICE void Clear(uint8_t* tile, int begin, int end) {
    KVS_NO_UNROLL
    for (int byte = begin * kSlabRowBytes + 16 * LaneIndex(); byte < end * kSlabRowBytes;
         byte += 16 * kLanes) {
      KVS_UNROLL
      for (int slab = 0; slab < kSlabs; ++slab)
        Write(Chunk{}, tile + (slab * kTokens * kSlabRowBytes + byte));
    }
  }

  const HopperParams& params_;
  HopperMemory& memory_;
  int side_;
};

}  // namespace kvs::gpu
