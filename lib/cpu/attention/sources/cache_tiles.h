// Presents one head of a page, or of an index, as tiles.
#pragma once

#include "backend/arguments.h"
#include "cpu/attention/sources/tile.h"

namespace kvs::cpu {

// One side of the head block of a page.
inline TileSide PageSide(const uint8_t* block, const SideLayout& layout, const DeviceCodec* codec) {
  return {.rows = block + layout.rows,
          .stride = layout.row_bytes,
          .encoding = codec->codec().format.encoding,
          .codec = &CpuCodec::Of(codec),
          .scales = layout.scales == SideLayout::kAbsent ? nullptr : block + layout.scales};
}

// The page's mean, kept in `run`, if that side has one.
inline std::span<const MeanRun> MeanOf(const uint8_t* block, const SideLayout& layout,
                                       MeanRun& run) {
  if (layout.mean == SideLayout::kAbsent) return {};
  run = {kPageTokens, block + layout.mean};
  return {&run, 1};
}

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
