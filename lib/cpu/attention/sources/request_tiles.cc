#include "cpu/attention/sources/request_tiles.h"

#include <algorithm>

#include "cpu/attention/sources/cache_tiles.h"

namespace kvs::cpu {
namespace {

// With this many query rows, a tile's products last long enough to hide the next one's fetching.
constexpr int64_t kRowsToQueue = 32;

// Where a page's two sides are alike, each prefetches the one that is read next. Rows that come
// only half a tile early are still in the first-level cache when they are needed.
void PrefetchAcrossSides(intptr_t to_next_tile, TileSide& keys, TileSide& values) {
  if (keys.stride != values.stride || keys.scaled() != values.scaled()) return;
  keys.ahead = values.further = values.rows - keys.rows;
  values.ahead = keys.further = to_next_tile - keys.ahead;
}

}  // namespace

RequestTiles::RequestTiles(const AttentionArgs& args, const AttentionRequest& request, int64_t head,
                           Visible range, int64_t rows, const GatherBuffers& buffers,
                           SkippedPages skipped, int64_t heads)
    : args_(args),
      request_(request),
      head_(head),
      skipped_(skipped),
      paged_(range.Within({0, request.paged_tokens})),
      new_(range.Within({request.paged_tokens, request.tokens()})),
      end_page_(paged_.size() > 0 ? CeilDiv(paged_.end, kPageTokens) : 0),
      page_(paged_.begin / kPageTokens),
      seals_(args.layer->sealed().keys != nullptr),
      want_sealed_(seals_),
      queues_(rows >= kRowsToQueue),
      tensors_(args, request, {head, heads}, queues_ ? &queue_ : nullptr, buffers) {}

const Tile* RequestTiles::Next() {
  queue_.Clear();
  if (want_sealed_ && !FindPage()) {
    want_sealed_ = false;
    page_ = paged_.begin / kPageTokens;
    if (skipped_.only_sealed) skipped_ = {};
  }
  while (want_sealed_ || FindPage()) {
    if (want_sealed_ || !args_.pool.given()) {
      FillFromLayer();
    } else if (!FillFromPool()) {
      continue;
    }
    if (request_.marks.given()) MarkTile();
    return &tile_;
  }
  if (new_.size() == 0) return nullptr;
  const int64_t end = std::min(RoundDown(new_.begin, kTileTokens) + kTileTokens, new_.end);
  tensors_.Fill(new_.begin, end, std::min(end + kTileTokens, new_.end), tile_);
  new_.begin = end;
  return &tile_;
}

bool RequestTiles::IsWanted(int64_t page) const {
  return !seals_ ||
         (request_.table[page].sealed() == want_sealed_ && request_.marks.Shown(page) != 0);
}

inline bool RequestTiles::FindPage() {
  for (const RowRange skipped = skipped_.pages;; ++page_) {
    if (page_ >= skipped.first) page_ = std::max(page_, skipped.first + skipped.count);
    if (page_ >= end_page_) return false;
    if (IsWanted(page_)) return true;
  }
}

void RequestTiles::DescribePage() {
  const LayerStorage& layer = *args_.layer;
  const PageRef page = request_.table[page_];
  const PageKind& kind = layer.KindOf(page);
  block_ = layer.HeadBlock(page, head_);
  tile_.keys = PageSide(block_, kind.layout.keys, kind.keys);
  tile_.values = PageSide(block_, kind.layout.values, kind.values);
  tile_.means = MeanOf(block_, kind.layout.keys, mean_);
  tile_.mean_type = layer.mean_type;
  tile_.values_share_means = kind.layout.values.mean != SideLayout::kAbsent;
}

// A tile's products push the layer and its codecs out of the first-level cache, and the next tile
// would wait for them. So a page that follows one of its kind only moves that one's pointers.
void RequestTiles::MoveToNextPage() {
  for (const uint8_t** part : {&block_, &tile_.keys.rows, &tile_.keys.scales, &tile_.values.rows,
                               &tile_.values.scales, &mean_.mean}) {
    if (*part != nullptr) *part = RowAt(reinterpret_cast<uintptr_t>(*part) + tile_.mean_ahead);
  }
}

void RequestTiles::FillFromLayer() {
  const LayerStorage& layer = *args_.layer;
  page_ == foreseen_ ? MoveToNextPage() : DescribePage();
  tile_.position = page_ * kPageTokens;
  tile_.count = TokensInPage(request_.paged_tokens - tile_.position);
  const bool more = ++page_ < end_page_ && IsWanted(page_);
  foreseen_ = more ? page_ : -1;
  const intptr_t to_next = more ? layer.HeadBlock(request_.table[foreseen_], head_) - block_ : 0;
  tile_.keys.ahead = tile_.values.ahead = tile_.mean_ahead = to_next;
  if (!queues_ && !layer.values_in_keys) PrefetchAcrossSides(to_next, tile_.keys, tile_.values);
  for (TileSide* side : {&tile_.keys, &tile_.values}) {
    if (!queues_ || side->rotated() || side->ahead == 0) continue;
    queue_.Add(side->Ahead(side->rows), kTileTokens * side->stride);
    side->ahead = 0;
    side->queue = &queue_;
  }
}

bool RequestTiles::FillFromPool() {
  const bool marked = request_.marks.given();
  const Visible rest =
      paged_.Within({std::max(page_ * kTileTokens, pool_end_), (page_ + 1) * kTileTokens});
  const Visible own = marked ? FirstRun(rest) : rest;
  pool_end_ = own.end;
  if (own.end == rest.end) ++page_;
  if (own.size() == 0) return false;
  const bool more = page_ < end_page_ && IsWanted(page_);
  Visible next{own.end, more ? std::min(own.end + kTileTokens, paged_.end) : own.end};
  if (marked) next = FirstRun(next);
  tensors_.Fill(own.begin, own.end, next.begin == own.end ? next.end : own.end, tile_);
  return true;
}

Visible RequestTiles::FirstRun(Visible range) const {
  const TableMarks& marks = request_.marks;
  const int64_t slots = args_.page_tokens();
  int64_t first = range.begin / slots;
  while (first * slots < range.end && marks.Shown(first) == 0) ++first;
  int64_t end = first;
  while (end * slots < range.end && marks.Shown(end) != 0 &&
         marks.Offset(end) == marks.Offset(first))
    ++end;
  return range.Within({first * slots, end * slots});
}

void RequestTiles::MarkTile() {
  const TableMarks& marks = request_.marks;
  const int64_t slots = args_.page_tokens();
  int64_t entry = tile_.position / slots;
  tile_.offset = marks.Offset(entry);
  if (marks.slot_masks == nullptr) return;
  const int64_t first_slot = tile_.position % slots;
  tile_.shown = (marks.Shown(entry) & FirstTokens(slots)) >> first_slot;
  for (int64_t token = slots - first_slot; token < tile_.count; token += slots)
    tile_.shown |= (marks.Shown(++entry) & FirstTokens(slots)) << token;
}

}  // namespace kvs::cpu
