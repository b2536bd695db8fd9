// The keys of one row of latent attention, as tiles.
#pragma once

#include <array>

#include "cpu/entry_reader.h"
#include "cpu/vectors.h"

namespace kvs::cpu {

// A row's keys are numbered: first the latents of its window, then its entries, padding included.
struct LatentRow {
  int64_t keys() const { return window.count + entries; }

  int64_t request = 0;
  int64_t row = 0;
  RowRange window;  // Positions.
  int64_t entries = 0;
};

class LatentTiles final : public TileSource {
 public:
  // Yields keys [begin, end) of the row. `buffers` are for vectors of the keys' size.
  LatentTiles(const Kernels& kernels, const LatentArgs& args, const LatentRow& row, int64_t begin,
              int64_t end, const VectorBuffers& buffers);

  const Tile* Next() override;

 private:
  // Finds the next tile's keys, all of one format, and queues their lines.
  void FindKeys();
  EntryRef Latent(int64_t position) const;
  TileSide Gather() const;

  const Kernels& kernels_;
  const LatentArgs& args_;
  const LatentRow& row_;
  const VectorBuffers& buffers_;
  int64_t next_;
  int64_t end_;

  const CpuCodec* codec_ = nullptr;
  int count_ = 0;
  std::array<EntryRef, kTileTokens> found_;
  PrefetchQueue queue_;
  Tile tile_;
};

}  // namespace kvs::cpu
