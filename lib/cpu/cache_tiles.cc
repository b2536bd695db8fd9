#include "cpu/cache_tiles.h"

#include <algorithm>

namespace kvs::cpu {
namespace {

// An index is scanned faster than memory answers, so it is prefetched from further off.
constexpr int64_t kIndexPagesAhead = 3;

// A head's new rows lie far apart. With this many queries, a tile's products last long enough to
// hide their fetching.
constexpr int64_t kQueriesToQueue = 32;

intptr_t Distance(const uint8_t* from, const uint8_t* to) {
  return reinterpret_cast<intptr_t>(to) - reinterpret_cast<intptr_t>(from);
}

std::span<const MeanRun> MeanOf(const uint8_t* block, const SideLayout& layout, MeanRun& run) {
  if (layout.mean == SideLayout::kAbsent) return {};
  run = {kPageTokens, block + layout.mean};
  return {&run, 1};
}

TileSide TensorSide(const Tensor& tensor, int64_t row, int64_t head) {
  return {tensor.At(row, head), tensor.strides[0], kTileTokens * tensor.strides[0],
          Format::Of(tensor.type).encoding};
}

}  // namespace

TileSide PageSide(const uint8_t* block, const SideLayout& layout, const DeviceCodec* codec) {
  return {.rows = block + layout.rows,
          .stride = layout.row_bytes,
          .encoding = codec->codec().format.encoding,
          .codec = &CpuCodec::Of(codec),
          .scales = layout.scales == SideLayout::kAbsent ? nullptr : block + layout.scales};
}

CacheTiles::CacheTiles(const AttentionArgs& args, const AttentionRequest& request, int64_t head,
                       int64_t begin, int64_t end, RowRange skipped)
    : args_(args),
      request_(request),
      head_(head),
      skipped_(skipped),
      first_page_(begin / kPageTokens),
      end_page_(begin < std::min(end, request.paged_tokens)
                    ? CeilDiv(std::min(end, request.paged_tokens), kPageTokens)
                    : 0),
      page_(first_page_),
      new_position_(std::max(begin, request.paged_tokens)),
      end_(end) {}

const Tile* CacheTiles::Next() {
  if (NextPage()) return &tile_;
  if (want_sealed_) {
    want_sealed_ = false;
    page_ = first_page_;
  }
  return NextPage() || NextNewRows() ? &tile_ : nullptr;
}

bool CacheTiles::NextPage() {
  for (;; ++page_) {
    if (page_ == skipped_.first) page_ += skipped_.count;
    if (page_ >= end_page_) return false;
    if (request_.table[page_].sealed() == want_sealed_) break;
  }
  const LayerStorage& layer = *args_.layer;
  const PageRef page = request_.table[page_];
  const PageKind& kind = layer.KindOf(page);
  const uint8_t* block = layer.HeadBlock(page, head_);
  tile_.position = page_++ * kPageTokens;
  tile_.count =
      static_cast<int>(std::min<int64_t>(kPageTokens, request_.paged_tokens - tile_.position));
  tile_.keys = PageSide(block, kind.layout.keys, kind.keys);
  tile_.values = PageSide(block, kind.layout.values, kind.values);
  if (page_ < end_page_)
    tile_.keys.ahead = tile_.values.ahead =
        Distance(block, layer.HeadBlock(request_.table[page_], head_));
  tile_.means = MeanOf(block, kind.layout.keys, mean_);
  tile_.mean_type = layer.mean_type;
  tile_.values_share_means = kind.layout.values.mean != SideLayout::kAbsent;
  return true;
}

bool CacheTiles::NextNewRows() {
  if (new_position_ >= end_) return false;
  const int64_t row = request_.new_rows.first + new_position_ - request_.paged_tokens;
  tile_ = {.position = new_position_,
           .count = static_cast<int>(std::min<int64_t>(kTileTokens, end_ - new_position_)),
           .keys = TensorSide(args_.new_keys, row, head_),
           .values = TensorSide(args_.new_values, row, head_),
           .means = {}};
  new_position_ += tile_.count;
  if (request_.queries.count < kQueriesToQueue) return true;
  queue_.Clear();
  for (TileSide* side : {&tile_.keys, &tile_.values}) {
    const int64_t bytes = Format{side->encoding}.RowBytes(
        side == &tile_.keys ? args_.layer->key_dim : args_.layer->value_dim);
    for (int64_t token = 0; token < std::min<int64_t>(kTileTokens, end_ - new_position_); ++token)
      queue_.Add(side->Row(kTileTokens + token), bytes);
    side->ahead = 0;
    side->queue = &queue_;
  }
  return true;
}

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
  tile_.mean_type = layer.mean_type;
  return &tile_;
}

}  // namespace kvs::cpu
