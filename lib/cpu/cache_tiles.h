// Presents one head of a sequence's pages, its index, or its new keys as tiles.
#pragma once

#include "backend/arguments.h"
#include "cpu/tile.h"

namespace kvs::cpu {

// One side of the head block of a page, or of a copy laid out as one.
TileSide PageSide(const uint8_t* block, const SideLayout& layout, const DeviceCodec* codec);

// Covers positions [begin, end), less the `skipped` pages: sealed pages, then unsealed pages, then
// the new keys. Tiles are whole pages, so the first and last may reach outside that range.
class CacheTiles final : public TileSource {
 public:
  CacheTiles(const AttentionArgs& args, const AttentionRequest& request, int64_t head,
             int64_t begin, int64_t end, RowRange skipped = {});

  const Tile* Next() override;

 private:
  bool NextPage();
  bool NextNewRows();

  const AttentionArgs& args_;
  const AttentionRequest& request_;
  int64_t head_;
  RowRange skipped_;
  int64_t first_page_;
  int64_t end_page_;
  int64_t page_;
  bool want_sealed_ = true;
  int64_t new_position_;
  int64_t end_;
  MeanRun mean_{};
  PrefetchQueue queue_{2};
  Tile tile_;
};

// Keys only: the index of each sealed page in positions [begin, end), and the keys of the others.
class IndexTiles final : public TileSource {
 public:
  IndexTiles(const IndexView& index, int64_t head, int64_t begin, int64_t end);

  const Tile* Next() override;

 private:
  const IndexView& index_;
  int64_t head_;
  int64_t page_;
  int64_t end_;
  bool transposed_;
  MeanRun mean_{};
  Tile tile_;
};

}  // namespace kvs::cpu
