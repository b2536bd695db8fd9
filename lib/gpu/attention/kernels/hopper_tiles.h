// What FlashAttention-3's warps share: the tiles of a job, and the pipelines that bring them.
#pragma once

#include "gpu/attention/hopper_params.h"
#include "gpu/attention/kernels/attention_results.h"

#include KVS_HOPPER_HEADER

namespace kvs::gpu {

inline constexpr int kWarpgroup = 128;
inline constexpr int kGroupRows = 64;
inline constexpr int kSlabRowBytes = 2 * HopperShape::kSlabChannels;
inline constexpr int kSwizzleBytes = 8 * kSlabRowBytes;

// Tile i of the keys, or of the values, passes through stage i % kStages.
struct HopperPipeline {
  static KVS_DEVICE int Stage(int tile) { return tile & (HopperShape::kStages - 1); }
  static KVS_DEVICE int Parity(int tile) {
    return static_cast<int>(static_cast<unsigned>(tile) / HopperShape::kStages & 1);
  }

  uint64_t full[HopperShape::kStages];
  uint64_t empty[HopperShape::kStages];  // Each consumer warp arrives once.
  uint64_t landed;                       // For a tile that must be cleaned before it is full.
};

struct HopperMemory {
  Job job;
  HopperPipeline pipelines[2];  // By Side.
  RowTarget targets[HopperShape::kRows];
};
static_assert(sizeof(HopperMemory) + kSwizzleBytes <= HopperShape::kFixedBytes);

// The queries, then the stages of the keys, then those of the values.
KVS_DEVICE uint8_t* HopperTiles() {
  auto* after = Shared<uint8_t>(sizeof(HopperMemory));
  return after + (-SharedAddress(after) & (kSwizzleBytes - 1));
}

constexpr int StageOffset(HopperShape shape, int side, int stage) {
  return shape.query_bytes() + (side * HopperShape::kStages + stage) * shape.tile_bytes();
}

// Its tokens from `begin` to `end` are the job's. The others hold anything.
struct KeyTile {
  int first;  // The position of token 0.
  int begin;
  int end;
  bool paged;
};

// No tile mixes paged tokens and new rows, so that each box is a run of one tensor.
template <int kTokens>
class KeyTiles {
 public:
  KVS_DEVICE explicit KeyTiles(const Job& job)
      : begin_(job.begin),
        end_(job.end),
        border_(static_cast<int>(std::clamp<int64_t>(job.request.paged_tokens, begin_, end_))) {}

  KVS_DEVICE int count() const { return paged_count() + Cover(end_ - border_); }

  KVS_DEVICE KeyTile operator[](int tile) const {
    const bool paged = tile < paged_count();
    const int first =
        paged ? origin() + tile * kTokens : border_ + (tile - paged_count()) * kTokens;
    return {first, std::max(begin_ - first, 0),
            std::min((paged ? border_ : end_) - first, int{kTokens}), paged};
  }

 private:
  static KVS_DEVICE int Cover(unsigned tokens) {
    return static_cast<int>((tokens + kTokens - 1) / kTokens);
  }
  KVS_DEVICE int origin() const { return begin_ & -kPageTokens; }
  KVS_DEVICE int paged_count() const { return border_ > begin_ ? Cover(border_ - origin()) : 0; }

  int begin_;
  int end_;
  int border_;
};

}  // namespace kvs::gpu
