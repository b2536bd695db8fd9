#include "cpu/listed_tiles.h"

#include <algorithm>
#include <cstring>

#include "cpu/cache_tiles.h"

namespace kvs::cpu {
namespace {

// Each token is a few cache misses of its own; this many tokens' worth keep memory busy.
constexpr size_t kTokensAhead = 16;

void PrefetchBytes(const uint8_t* first, int64_t bytes) {
  for (int64_t at = 0; at < bytes; at += kCacheLine) __builtin_prefetch(first + at);
}

void PrefetchSide(const uint8_t* block, const SideLayout& side, int64_t slot) {
  const uint8_t* row = block + side.rows + slot * side.row_bytes;
  PrefetchBytes(row, side.row_bytes);
  if (side.row_bytes % kCacheLine != 0) __builtin_prefetch(row + side.row_bytes - 1);
  if (side.scales != SideLayout::kAbsent)
    __builtin_prefetch(block + side.scales + slot * kScaleBytes);
}

void CopySide(const uint8_t* from, int64_t from_slot, const SideLayout& side, uint8_t* to,
              int64_t to_slot) {
  const uint8_t* source = from + side.rows + from_slot * side.row_bytes;
  uint8_t* target = to + side.rows + to_slot * side.row_bytes;
  int64_t at = 0;
  for (; at + 32 <= side.row_bytes; at += 32) std::memcpy(target + at, source + at, 32);
  if (at < side.row_bytes) std::memcpy(target + at, source + at, side.row_bytes - at);
  if (side.scales == SideLayout::kAbsent) return;
  std::memcpy(to + side.scales + to_slot * kScaleBytes,
              from + side.scales + from_slot * kScaleBytes, kScaleBytes);
}

}  // namespace

uint8_t* ListedTiles::TakeBlock(Arena& arena, const LayerStorage& layer) {
  return arena.Take<uint8_t>(
      std::max(layer.kinds[0].layout.head_bytes, layer.kinds[1].layout.head_bytes));
}

void ListedTiles::PrefetchToken(size_t index) const {
  if (index >= tokens_.size()) return;
  const int64_t position = tokens_[index].position;
  const PageRef page = table_[position / kPageTokens];
  const PageLayout& layout = layer_.KindOf(page).layout;
  const uint8_t* block = layer_.HeadBlock(page, head_);
  PrefetchSide(block, layout.keys, position % kPageTokens);
  PrefetchSide(block, layout.values, position % kPageTokens);
  const bool new_page =
      index == 0 || tokens_[index - 1].position / kPageTokens != position / kPageTokens;
  if (new_page && layout.keys.mean != SideLayout::kAbsent)
    PrefetchBytes(block + layout.keys.mean, int64_t{2} * layer_.key_dim);
}

bool ListedTiles::Gather(const PageKind& kind, bool sealed) {
  const PageLayout layout = kind.layout;
  int count = 0;
  size_t runs = 0;
  for (; next_ < tokens_.size() && count < kTileTokens; ++next_) {
    PrefetchToken(next_ + kTokensAhead);
    const ListedToken token = tokens_[next_];
    const PageRef page = table_[token.position / kPageTokens];
    if (page.sealed() != sealed) {
      passed_unsealed_ = true;
      continue;
    }
    const uint8_t* block = layer_.HeadBlock(page, head_);
    CopySide(block, token.position % kPageTokens, layout.keys, block_, count);
    if (!layer_.values_in_keys)
      CopySide(block, token.position % kPageTokens, layout.values, block_, count);
    bias_[count++] = token.bias;
    if (layout.keys.mean == SideLayout::kAbsent) continue;
    const uint8_t* mean = block + layout.keys.mean;
    runs += runs == 0 || means_[runs - 1].mean != mean ? 1 : 0;
    means_[runs - 1] = {count, mean};
  }
  if (count == 0) return false;
  for (const SideLayout* side : {&layout.keys, &layout.values}) {
    if (side->scales == SideLayout::kAbsent || count == kTileTokens) continue;
    std::memset(block_ + side->scales + count * kScaleBytes, 0,
                (kTileTokens - count) * kScaleBytes);
  }
  tile_ = {.count = count,
           .keys = PageSide(block_, layout.keys, kind.keys),
           .values = PageSide(block_, layout.values, kind.values),
           .means = {means_.data(), runs},
           .mean_type = layer_.mean_type,
           .values_share_means = layout.values.mean != SideLayout::kAbsent,
           .bias = bias_.data()};
  return true;
}

const Tile* ListedTiles::Next() {
  for (size_t index = 0; next_ == 0 && index < kTokensAhead; ++index) PrefetchToken(index);
  if (want_sealed_) {
    if (Gather(layer_.kinds[1], true)) return &tile_;
    want_sealed_ = false;
    if (passed_unsealed_) next_ = 0;
  }
  if (Gather(layer_.kinds[0], false)) return &tile_;
  return rest_ != nullptr ? rest_->Next() : nullptr;
}

}  // namespace kvs::cpu
