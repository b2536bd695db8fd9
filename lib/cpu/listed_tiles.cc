#include "cpu/listed_tiles.h"

#include <algorithm>
#include <cstring>

#include "cpu/cache_tiles.h"

namespace kvs::cpu {
namespace {

constexpr int kLinesPerPrefetchStep = 8;

int64_t SlotOf(const ListedToken& token) { return token.position & (kPageTokens - 1); }

// Copies one part of each found token's slot. `kBytes` is its size, or 0 if that is `bytes`.
template <int64_t kBytes, class Found>
void CopySlots(std::span<Found> found, int64_t offset, int64_t bytes, uint8_t* block) {
  if constexpr (kBytes != 0) bytes = kBytes;
  uint8_t* target = block + offset;
  for (const Found& one : found) {
    std::memcpy(target, one.block + offset + SlotOf(one.token) * bytes, bytes);
    target += bytes;
  }
}

template <class Found>
void CopySide(std::span<Found> found, const SideLayout& side, uint8_t* block) {
  const int64_t bytes = side.row_bytes;
  (bytes == 64   ? CopySlots<64, Found>
   : bytes == 32 ? CopySlots<32, Found>
                 : CopySlots<0, Found>)(found, side.rows, bytes, block);
  if (side.scales == SideLayout::kAbsent) return;
  CopySlots<kScaleBytes>(found, side.scales, kScaleBytes, block);
  std::fill(block + side.scales + found.size() * kScaleBytes,
            block + side.scales + kTileTokens * kScaleBytes, 0);
}

}  // namespace

uint8_t* ListedTiles::TakeBlock(Arena& arena, const LayerStorage& layer) {
  return arena.Take<uint8_t>(
      std::max(layer.kinds[0].layout.head_bytes, layer.kinds[1].layout.head_bytes));
}

ListedTiles::ListedTiles(const LayerStorage& layer, PageList table, int64_t head,
                         std::span<const ListedToken> tokens, uint8_t* block,
                         MeanScores mean_scores, TileSource* rest)
    : layer_(layer),
      table_(table),
      head_(head),
      tokens_(tokens),
      block_(block),
      mean_scores_(mean_scores),
      rest_(rest),
      queue_(kLinesPerPrefetchStep) {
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
    const int64_t slot = SlotOf(token);
    const int64_t scale_line = token.position * kScaleBytes / kCacheLine;
    const auto queue = [&](const SideLayout& side) {
      queue_.Add(block + side.rows + slot * side.row_bytes, side.row_bytes);
      if (side.scales != SideLayout::kAbsent && scale_line != previous_line)
        queue_.Add(block + side.scales + slot * kScaleBytes, 1);
    };
    queue(layout.keys);
    if (!layer_.values_in_keys) queue(layout.values);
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
  CopySide(found, kind.layout.keys, block_);
  if (!layer_.values_in_keys) CopySide(found, kind.layout.values, block_);

  size_t runs = 0;
  for (int token = 0; token < found_count_; ++token) {
    bias_[token] = found[token].token.bias;
    positions_[token] = found[token].token.position;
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
           .bias = bias_.data(),
           .positions = positions_.data()};
  tile_.keys.queue = tile_.values.queue = &queue_;
}

}  // namespace kvs::cpu
