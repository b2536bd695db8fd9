#include "cpu/attention/sources/listed_tiles.h"

#include <algorithm>

namespace kvs::cpu {
namespace {

int64_t SlotOf(const ListedToken& token) { return token.position & (kPageTokens - 1); }

}  // namespace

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
  const PageLayout& layout = kind.layout;
  const int64_t head_offset = head_ * layout.head_bytes;
  const bool reads_mean = layout.keys.mean != SideLayout::kAbsent &&
                          (mean_scores_.scores == nullptr || layer_.values_in_keys);
  // The kernels for floats prefetch from the list of rows themselves.
  const bool queues_keys = CpuCodec::Of(kind.keys).arithmetic() != Arithmetic::kFloat;
  const bool queues_values = CpuCodec::Of(kind.values).arithmetic() != Arithmetic::kFloat;
  const uint8_t* previous_block = nullptr;
  int count = 0;
  size_t next = next_;
  queue_.Clear();
  for (; next < tokens.size() && count < kTileTokens; ++next) {
    const ListedToken token = tokens[next];
    const PageRef page = table[token.position / kPageTokens];
    if (page.sealed() != sealed_) {
      passed_unsealed_ = true;
      continue;
    }
    if (offsets != nullptr) [[unlikely]] {
      const int32_t offset = offsets[token.position / kPageTokens];
      if (count > 0 && offset != found_offset_) break;
      found_offset_ = offset;
    }
    const uint8_t* block = kind.Page(page.id()) + head_offset;
    const auto find = [&, slot = SlotOf(token)](const SideLayout& side, bool queues) {
      const uint8_t* row = block + side.rows + slot * side.row_bytes;
      if (queues) queue_.Add(row, side.row_bytes);
      if (side.scales != SideLayout::kAbsent) queue_.Add(block + side.scales + slot * kScaleBytes);
      return row;
    };
    const uint8_t* key = keys_.rows[kTileTokens + count] = find(layout.keys, queues_keys);
    values_.rows[kTileTokens + count] =
        layer_.values_in_keys ? key : find(layout.values, queues_values);
    if (reads_mean && block != previous_block)
      queue_.Add(block + layout.keys.mean, int64_t{2} * layer_.key_dim);
    previous_block = block;
    found_[count++] = {block, token};
  }
  queue_.Repeat();
  next_ = next;
  found_count_ = count;
}

// A short tile is padded with its first row, at a scale of 0.
TileSide ListedTiles::GatherSide(const SideLayout& layout, const DeviceCodec* codec, Side& side) {
  std::copy_n(side.rows.begin() + kTileTokens, kTileTokens, side.rows.begin());
  std::fill(side.rows.begin() + found_count_, side.rows.begin() + kTileTokens, side.rows[0]);
  TileSide tile{.stride = layout.row_bytes,
                .ahead = kTileTokens,
                .listed = side.rows.data(),
                .encoding = codec->codec().format.encoding,
                .codec = &CpuCodec::Of(codec),
                .queue = &queue_};
  if (layout.scales == SideLayout::kAbsent) return tile;
  auto scale = side.scales.begin();
  for (const Found& one : std::span(found_.data(), found_count_))
    *scale++ = LoadUnaligned<uint16_t>(one.block + layout.scales + SlotOf(one.token) * kScaleBytes);
  std::fill(scale, side.scales.end(), 0);
  tile.scales = reinterpret_cast<const uint8_t*>(side.scales.data());
  return tile;
}

void ListedTiles::Gather() {
  const PageKind& kind = layer_.kinds[sealed_ ? kSealed : kUnsealed];
  const std::span found(found_.data(), found_count_);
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
           .offset = found_offset_,
           .keys = GatherSide(kind.layout.keys, kind.keys, keys_),
           .values = GatherSide(kind.layout.values, kind.values, values_),
           .means = {means_.data(), runs},
           .mean_type = layer_.mean_type,
           .values_share_means = kind.layout.values.mean != SideLayout::kAbsent,
           .bias = bias_.data(),
           .positions = positions_.data()};
}

}  // namespace kvs::cpu
