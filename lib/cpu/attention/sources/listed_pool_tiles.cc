#include "cpu/attention/sources/listed_pool_tiles.h"

namespace kvs::cpu {

const Tile* ListedPoolTiles::Next() {
  size_t count = 0;
  int32_t offset = 0;
  for (; !tokens_.empty() && count < kTileTokens; tokens_ = tokens_.subspan(1)) {
    const ListedToken token = tokens_.front();
    const int64_t entry = token.position / slots_;
    if (request_.table[entry].sealed()) continue;
    if (count > 0 && request_.marks.Offset(entry) != offset) break;
    offset = request_.marks.Offset(entry);
    bias_[count] = token.bias;
    positions_[count++] = token.position;
  }
  if (count == 0) return nullptr;
  tensors_.FillListed({positions_.data(), count}, tile_);
  tile_.offset = offset;
  tile_.bias = bias_.data();
  tile_.positions = positions_.data();
  return &tile_;
}

}  // namespace kvs::cpu
