#include "cpu/listed_tiles.h"

#include <algorithm>
#include <cstring>

#include "cpu/cache_tiles.h"

namespace kvs::cpu {
namespace {

constexpr int kRowsPerPrefetchStep = 6;

}  // namespace

uint8_t* ListedTiles::TakeBlock(Arena& arena, const LayerStorage& layer) {
  return arena.Take<uint8_t>(
      std::max(layer.kinds[0].layout.head_bytes, layer.kinds[1].layout.head_bytes));
}

ListedTiles::ListedTiles(const LayerStorage& layer, const PageRef* table, int64_t head,
                         std::span<const ListedToken> tokens, uint8_t* block,
                         MeanScores mean_scores, TileSource* rest)
    : layer_(layer),
      table_(table),
      head_(head),
      tokens_(tokens),
      block_(block),
      mean_scores_(mean_scores),
      rest_(rest),
      queue_(kRowsPerPrefetchStep) {
  FindMore();
}

const Tile* ListedTiles::Next() {
  if (found_count_ == 0) return rest_ != nullptr ? rest_->Next() : nullptr;
  queue_.Drain();
  Gather();
  FindMore();
  return &tile_;
}

void ListedTiles::FindMore() {
  FindMoreOfKind();
  if (found_count_ > 0 || !sealed_ || !passed_unsealed_) return;
  sealed_ = false;
  next_ = 0;
  FindMoreOfKind();
}

void ListedTiles::FindMoreOfKind() {
  const PageLayout layout = layer_.kinds[sealed_ ? 1 : 0].layout;
  const bool reads_mean = layout.keys.mean != SideLayout::kAbsent &&
                          (mean_scores_.scores == nullptr || layer_.values_in_keys);
  const uint8_t* previous_block = nullptr;
  int64_t previous_line = -1;
  int count = 0;
  queue_.Clear();
  for (; next_ < tokens_.size() && count < kTileTokens; ++next_) {
    const ListedToken token = tokens_[next_];
    const PageRef page = table_[token.position / kPageTokens];
    if (page.sealed() != sealed_) {
      passed_unsealed_ = true;
      continue;
    }
    const uint8_t* block = layer_.HeadBlock(page, head_);
    found_[count++] = {block, token};
    const int64_t slot = token.position % kPageTokens;
    const int64_t scale_line = token.position * kScaleBytes / kCacheLine;
    for (const SideLayout* side : {&layout.keys, &layout.values}) {
      queue_.Add(block + side->rows + slot * side->row_bytes, side->row_bytes);
      if (side->scales != SideLayout::kAbsent && scale_line != previous_line)
        queue_.Add(block + side->scales + slot * kScaleBytes, kScaleBytes);
    }
    if (reads_mean && block != previous_block)
      queue_.Add(block + layout.keys.mean, int64_t{2} * layer_.key_dim);
    previous_block = block;
    previous_line = scale_line;
  }
  found_count_ = count;
}

void ListedTiles::Gather() {
  const PageKind& kind = layer_.kinds[sealed_ ? 1 : 0];
  const std::span found(found_.data(), found_count_);
  const auto copy = [found, to = block_](const SideLayout side) {
    uint8_t* target = to + side.rows;
    for (const Found& one : found) {
      const uint8_t* source =
          one.block + side.rows + (one.token.position & (kPageTokens - 1)) * side.row_bytes;
      // Rounding up reads into the page's later parts, and writes over rows that are yet to come.
      const int64_t whole =
          side.scales != SideLayout::kAbsent ? side.row_bytes : RoundDown(side.row_bytes, 32);
      int64_t at = 0;
      for (; at < whole; at += 32) std::memcpy(target + at, source + at, 32);
      if (at < side.row_bytes) std::memcpy(target + at, source + at, 16);
      target += side.row_bytes;
    }
    if (side.scales == SideLayout::kAbsent) return;
    target = to + side.scales;
    for (const Found& one : found) {
      std::memcpy(target,
                  one.block + side.scales + (one.token.position & (kPageTokens - 1)) * kScaleBytes,
                  kScaleBytes);
      target += kScaleBytes;
    }
    std::fill(target, to + side.scales + kTileTokens * kScaleBytes, 0);
  };
  copy(kind.layout.keys);
  if (!layer_.values_in_keys) copy(kind.layout.values);

  size_t runs = 0;
  for (int token = 0; token < found_count_; ++token) {
    bias_[token] = found[token].token.bias;
    if (kind.layout.keys.mean == SideLayout::kAbsent) continue;
    runs += token == 0 || found[token].block != found[token - 1].block ? 1 : 0;
    const int64_t page = found[token].token.position / kPageTokens - mean_scores_.first_page;
    means_[runs - 1] = {
        token + 1, found[token].block + kind.layout.keys.mean,
        mean_scores_.scores != nullptr ? mean_scores_.scores + page * mean_scores_.rows : nullptr};
  }
  tile_ = {.count = found_count_,
           .keys = PageSide(block_, kind.layout.keys, kind.keys),
           .values = PageSide(block_, kind.layout.values, kind.values),
           .means = {means_.data(), runs},
           .mean_type = layer_.mean_type,
           .values_share_means = kind.layout.values.mean != SideLayout::kAbsent,
           .bias = bias_.data()};
  tile_.keys.queue = tile_.values.queue = &queue_;
}

}  // namespace kvs::cpu
