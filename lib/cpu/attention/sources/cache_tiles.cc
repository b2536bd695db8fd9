#include "cpu/attention/sources/cache_tiles.h"

#include <algorithm>

namespace kvs::cpu {
namespace {

// An index is scanned faster than memory answers, so it is prefetched from further off.
constexpr int64_t kIndexPagesAhead = 3;

intptr_t Distance(const uint8_t* from, const uint8_t* to) {
  return reinterpret_cast<intptr_t>(to) - reinterpret_cast<intptr_t>(from);
}

}  // namespace

IndexTiles::IndexTiles(const IndexView& index, int64_t head, int64_t begin, int64_t end)
    : index_(index),
      head_(index.first_head + head),
      page_(begin / kPageTokens),
      end_(end),
      transposed_(IsScannedByTables(index.codec().codec())) {}

const Tile* IndexTiles::Next() {
  tile_.position = page_ * kPageTokens;
  if (tile_.position >= end_) return nullptr;
  const LayerStorage& layer = *index_.layer;
  const PageRef page = index_.Page(page_);
  const PageKind& kind = layer.KindOf(page);
  const SideLayout& layout = page.sealed() ? kind.layout.index : kind.layout.keys;
  const uint8_t* block = layer.HeadBlock(page, head_);
  tile_.count = static_cast<int>(std::min<int64_t>(kPageTokens, end_ - tile_.position));
  tile_.keys = PageSide(block, layout, page.sealed() ? kind.index : kind.keys);
  tile_.keys.transposed = page.sealed() && transposed_;
  if (const int64_t later = page_++ + kIndexPagesAhead; later * kPageTokens < index_.tokens) {
    tile_.keys.ahead = Distance(block, layer.HeadBlock(index_.Page(later), head_));
  }
  tile_.means = MeanOf(block, layout, mean_);
  tile_.mean_ahead = tile_.keys.ahead;
  tile_.mean_type = layer.mean_type;
  return &tile_;
}

}  // namespace kvs::cpu
