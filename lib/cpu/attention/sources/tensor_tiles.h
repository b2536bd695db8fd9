// Presents some heads of keys and values in the caller's tensors as tiles.
#pragma once

#include <array>
#include <span>

#include "backend/attention_args.h"
#include "cpu/attention/sources/tile.h"
#include "cpu/runtime/scratch.h"

namespace kvs::cpu {

// Room to copy a tile whose channels are not adjacent.
struct GatherBuffers {
  GatherBuffers(Arena& arena, int64_t key_dim, int64_t value_dim)
      : keys(arena.Take<uint8_t>(kTileTokens * key_dim * 4)),
        values(arena.Take<uint8_t>(kTileTokens * value_dim * 4)) {}

  uint8_t* keys;
  uint8_t* values;
};

// Whether the kernel can take several of the request's heads as one tile, and would gain by it.
bool ShouldSweepHeads(const AttentionArgs& args, const AttentionRequest& request);

class TensorTiles {
 public:
  // There are several heads only if they are swept. Any `queue` gets the rows to be prefetched.
  TensorTiles(const AttentionArgs& args, const AttentionRequest& request, RowRange heads,
              PrefetchQueue* queue, const GatherBuffers& buffers);

  // Fills `tile` with positions [begin, end), all in the pool or all new rows. The tokens from
  // there to `next_end` are prefetched as it is read; they are of the same kind, or there are none.
  void Fill(int64_t begin, int64_t end, int64_t next_end, Tile& tile);
  // Likewise with 1 to 64 positions in the pool, in any order.
  void FillListed(std::span<const uint32_t> positions, Tile& tile);

 private:
  // Tokens in consecutive slots.
  struct Run {
    int64_t page;
    int64_t slot;
    int64_t count;
  };

  struct Side {
    std::array<const uint8_t*, size_t{2} * kTileTokens> listed;
    std::array<float, kMostTileHeads * kTileTokens> scales;
  };

  // Appends the runs of [begin, end).
  void Locate(int64_t begin, int64_t end);
  void Describe(const TokenTensors& tensors, int64_t position, Tile& tile);
  TileSide Read(const TokenTensor& tensor, int64_t dim, Side& side, uint8_t* gathered);
  void ReadScales(const Tensor& scales, Side& side) const;

  const AttentionArgs& args_;
  const AttentionRequest& request_;
  RowRange heads_;
  PrefetchQueue* queue_;
  GatherBuffers buffers_;

  // Of the current tile, then the next.
  std::array<Run, size_t{2} * kTileTokens> runs_;
  int64_t run_count_ = 0;
  int64_t own_runs_ = 0;
  int64_t count_ = 0;
  int64_t next_count_ = 0;
  Side keys_;
  Side values_;
};

}  // namespace kvs::cpu
