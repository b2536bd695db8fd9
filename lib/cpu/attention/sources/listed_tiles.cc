#include "cpu/attention/sources/listed_tiles.h"

#include <algorithm>

namespace kvs::cpu {

ListedTiles::ListedTiles(const AttentionArgs& args, const AttentionRequest& request, int64_t head,
                         std::span<const ListedToken> tokens, MeanScores mean_scores,
                         TileSource* rest)
    : layer_(*args.layer),
      table_(request.table),
      offsets_(request.marks.offsets),
      reads_unsealed_(!args.pool.given()),
      head_(head),
      tokens_(tokens),
      mean_scores_(mean_scores),
      rest_(rest) {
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
  if (found_count_ > 0 || !sealed_ || !passed_unsealed_ || !reads_unsealed_) return;
  sealed_ = false;
  next_ = 0;
  FindMoreOfKind();
}

void ListedTiles::FindMoreOfKind() {
  // Copies, since each store in the loop would make the compiler read the members again.
  const PageKind kind = layer_.kinds[sealed_ ? kSealed : kUnsealed];
  const PageList table = table_;
  const int32_t* const offsets = offsets_;
  const std::span tokens = tokens_;
  if (kind.keys == nullptr) {  // The layer has no such pages.
    passed_unsealed_ = true;
    return;
  }
  const int64_t head_offset = head_ * kind.layout.head_bytes;
  const bool sealed = sealed_;
  const SideLayout keys = kind.layout.keys;
  const SideLayout values = kind.layout.values;
  // Absent scales get an address in the block, which is never read.
  const int64_t key_scales = std::max<int64_t>(keys.scales, 0);
  const int64_t value_scales = std::max<int64_t>(values.scales, 0);
  int count = 0;
  size_t next = next_;
  queue_.Clear();
  for (; next < tokens.size() && count < kTileTokens; ++next) {
    const ListedToken token = tokens[next];
    const PageRef page = table[token.position / kPageTokens];
    if (page.sealed() != sealed) {
      passed_unsealed_ = true;
      continue;
    }
    if (offsets != nullptr) [[unlikely]] {
      const int32_t offset = offsets[token.position / kPageTokens];
      if (count > 0 && offset != found_offset_) break;
      found_offset_ = offset;
    }
    const uint8_t* block = kind.Page(page.id()) + head_offset;
    const int64_t slot = token.position % kPageTokens;
    const uint8_t* key = block + keys.rows + slot * keys.row_bytes;
    const uint8_t* value = block + values.rows + slot * values.row_bytes;
    keys_.rows[kTileTokens + count] = key;
    values_.rows[kTileTokens + count] = value;
    const uint8_t** lines = &first_lines_[count * kFirstLines];
    lines[0] = key;
    lines[kKeyScaleLine] = block + key_scales + slot * kScaleBytes;
    lines[2] = value;
    lines[kValueScaleLine] = block + value_scales + slot * kScaleBytes;
    found_blocks_[count] = block;
    found_[count++] = token;
  }
  next_ = next;
  found_count_ = count;
  QueueFound();
}

void ListedTiles::QueueFound() {
  const PageKind& kind = layer_.kinds[sealed_ ? kSealed : kUnsealed];
  const PageLayout& layout = kind.layout;
  const size_t count = found_count_;
  if (layout.keys.scales != SideLayout::kAbsent || layout.values.scales != SideLayout::kAbsent)
    queue_.AddEach({first_lines_.data(), count * kFirstLines}, 0);
  const auto queue_rest = [&](const SideLayout& side, const DeviceCodec* codec, const Side& found) {
    // The kernels for floats prefetch from the list of rows themselves.
    if (CpuCodec::Of(codec).arithmetic() == Arithmetic::kFloat) return;
    const std::span rows(found.rows.data() + kTileTokens, count);
    for (int64_t at = kCacheLine; at < side.row_bytes; at += kCacheLine) queue_.AddEach(rows, at);
    if (side.row_bytes % kCacheLine != 0 && kCacheLine % side.row_bytes != 0)
      queue_.AddEach(rows, side.row_bytes - 1);
  };
  queue_rest(layout.keys, kind.keys, keys_);
  if (!layer_.values_in_keys) queue_rest(layout.values, kind.values, values_);
  const bool reads_mean = layout.keys.mean != SideLayout::kAbsent &&
                          (mean_scores_.scores == nullptr || layer_.values_in_keys);
  for (size_t token = 0; reads_mean && token < count; ++token) {
    if (token == 0 || found_blocks_[token] != found_blocks_[token - 1])
      queue_.Add(found_blocks_[token] + layout.keys.mean, int64_t{2} * layer_.key_dim);
  }
  queue_.Repeat();
}

// A short tile is padded with its first row, at a scale of 0.
TileSide ListedTiles::GatherSide(const SideLayout& layout, const DeviceCodec* codec,
                                 int64_t scale_line, Side& side) {
  std::copy_n(side.rows.begin() + kTileTokens, kTileTokens, side.rows.begin());
  std::fill(side.rows.begin() + found_count_, side.rows.begin() + kTileTokens, side.rows[0]);
  TileSide tile{.stride = layout.row_bytes,
                .ahead = kTileTokens,
                .listed = side.rows.data(),
                .encoding = codec->codec().format.encoding,
                .codec = &CpuCodec::Of(codec),
                .queue = &queue_};
  if (layout.scales == SideLayout::kAbsent) return tile;
  const int count = found_count_;
  for (int token = 0; token < count; ++token)
    side.scales[token] = LoadUnaligned<uint16_t>(first_lines_[token * kFirstLines + scale_line]);
  std::fill(side.scales.begin() + count, side.scales.end(), 0);
  tile.scales = reinterpret_cast<const uint8_t*>(side.scales.data());
  return tile;
}

void ListedTiles::Gather() {
  const PageKind& kind = layer_.kinds[sealed_ ? kSealed : kUnsealed];
  const int count = found_count_;
  for (int token = 0; token < count; ++token) {
    bias_[token] = found_[token].bias;
    positions_[token] = found_[token].position;
  }
  const int64_t mean = kind.layout.keys.mean;
  const MeanScores scanned = mean_scores_;
  const uint8_t* previous = nullptr;
  size_t runs = 0;
  for (int token = 0; mean != SideLayout::kAbsent && token < count; ++token) {
    const uint8_t* block = found_blocks_[token];
    runs += block != std::exchange(previous, block) ? 1 : 0;
    const int64_t page = positions_[token] / kPageTokens - scanned.first_page;
    means_[runs - 1] = {token + 1, block + mean,
                        scanned.scores != nullptr ? scanned.scores + page * scanned.rows : nullptr};
  }
  tile_ = {.count = found_count_,
           .offset = found_offset_,
           .keys = GatherSide(kind.layout.keys, kind.keys, kKeyScaleLine, keys_),
           .values = GatherSide(kind.layout.values, kind.values, kValueScaleLine, values_),
           .means = {means_.data(), runs},
           .mean_type = layer_.mean_type,
           .values_share_means = kind.layout.values.mean != SideLayout::kAbsent,
           .bias = bias_.data(),
           .positions = positions_.data()};
}

}  // namespace kvs::cpu
