// Presents one head of a request's keys and values as tiles, wherever they are held.
#pragma once

#include "cpu/attention/sources/tensor_tiles.h"

namespace kvs::cpu {

struct SkippedPages {
  RowRange pages;
  bool only_sealed = false;
};

// Covers `range`, less the `skipped` pages: sealed pages, then unsealed pages, then the new rows. A
// page that kvsift laid out is one tile, so the first and last may reach outside the range.
class RequestTiles final : public TileSource {
 public:
  // `rows` query rows will read each of `heads` heads from `head` on; see ShouldSweepHeads.
  RequestTiles(const AttentionArgs& args, const AttentionRequest& request, int64_t head,
               Visible range, int64_t rows, const GatherBuffers& buffers, SkippedPages skipped = {},
               int64_t heads = 1);

  const Tile* Next() override;

 private:
  // Steps to the next run of 64 paged positions that is of the wanted kind.
  bool FindPage();
  bool IsWanted(int64_t page) const;
  void DescribePage();
  void MoveToNextPage();
  void FillFromLayer();
  // False if the rest of the 64 positions is hidden.
  bool FillFromPool();
  // The first positions in `range` whose entries all show a slot and have one offset.
  Visible FirstRun(Visible range) const;
  void MarkTile();

  const AttentionArgs& args_;
  const AttentionRequest& request_;
  int64_t head_;
  SkippedPages skipped_;
  Visible paged_;
  Visible new_;
  int64_t end_page_;
  int64_t page_;
  int64_t pool_end_ = 0;            // Of the last tile from the pool.
  int64_t foreseen_ = -1;           // The page that lies `tile_.mean_ahead` from the last.
  const uint8_t* block_ = nullptr;  // The last page's.
  bool seals_;
  bool want_sealed_;
  MeanRun mean_{};
  Tile tile_;
  bool queues_;
  PrefetchQueue queue_;
  TensorTiles tensors_;
};

}  // namespace kvs::cpu
