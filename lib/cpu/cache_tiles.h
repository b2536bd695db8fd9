// Presents one head of a sequence's pages and new keys as tiles.
#pragma once

#include "backend/arguments.h"
#include "cpu/tile.h"

namespace kvs::cpu {

// Covers positions [begin, end): sealed pages, then unsealed pages, then the new keys. Tiles are
// whole pages, so the first and last may reach outside that range.
class CacheTiles final : public TileSource {
 public:
  CacheTiles(const AttentionArgs& args, const AttentionRequest& request, int64_t head,
             int64_t begin, int64_t end);

  bool Next(Tile& tile) override;

 private:
  bool NextPage(Tile& tile);
  bool NextNewRows(Tile& tile);

  const AttentionArgs& args_;
  const AttentionRequest& request_;
  int64_t head_;
  int64_t first_page_;
  int64_t end_page_;
  int64_t page_;
  bool want_sealed_ = true;
  int64_t new_position_;
  int64_t end_;
};

}  // namespace kvs::cpu
