#include "cpu/attention/row_masks.h"

#include <algorithm>
#include <cmath>

#include "cpu/runtime/kernels.h"

namespace kvs::cpu {
namespace {

float FiniteLogit(float logit) { return std::min(std::max(logit, -kF32Max), kF32Max); }

template <class Bits>
TokenBits BitsOtherThan(Bits hidden, const uint8_t* mask, int64_t stride, int count) {
  uint8_t shown[kTileTokens] = {};
  if (stride == sizeof(Bits) && count == kTileTokens) {
    for (int64_t i = 0; i < kTileTokens; ++i)
      shown[i] = LoadUnaligned<Bits>(mask + i * sizeof(Bits)) != hidden;
  } else {
    for (int64_t i = 0; i < count; ++i) shown[i] = LoadUnaligned<Bits>(mask + i * stride) != hidden;
  }
  TokenBits bits = 0;
  // The product gathers the low bits of eight bytes in its top byte.
  for (int i = 0; i < kTileTokens; i += 8)
    bits |= LoadUnaligned<uint64_t>(shown + i) * 0x0102040810204080 >> 56 << i;
  return bits;
}

bool NeedsWalk(const Tile& tile, const RowMask& row) {
  return tile.positions != nullptr || tile.position + tile.count > row.first_draft;
}

}  // namespace

bool RowMasks::Shows(const uint8_t* mask, int64_t column) const {
  const uint8_t* element = mask + column * stride_;
  return type_ == Type::kBool ? *element != 0 : LoadFloat(type_, element) != -kInfinity;
}

TokenBits RowMasks::Shown(const uint8_t* mask, int count) const {
  if (type_ == Type::kBool) return BitsOtherThan<uint8_t>(0, mask, stride_, count);
  if (type_ == Type::kF32) return BitsOtherThan<uint32_t>(0xFF800000, mask, stride_, count);
  return BitsOtherThan<uint16_t>(type_ == Type::kF16 ? 0xFC00 : 0xFF80, mask, stride_, count);
}

TokenBits RowMasks::Seen(const Tile& tile, int64_t row, TokenBits ruled) const {
  const RowMask& terms = rows_[row];
  if (ruled == 0 && !reveals_) return 0;
  if (NeedsWalk(tile, terms)) return ruled & Walk(tile, terms, nullptr);
  if (terms.mask == nullptr || terms.first_draft != kInt64Max) return ruled;
  const TokenBits shown = Shown(terms.mask + tile.position * stride_, tile.count);
  if (!reveals_) return ruled & shown;
  return ruled | (shown & TokensWithin(tile, terms.unpadded.Within(terms.held)));
}

void RowMasks::Bias(const Tile& tile, int64_t row, float* bias) const {
  const RowMask& terms = rows_[row];
  std::fill_n(bias, kTileTokens, 0.0F);
  if (NeedsWalk(tile, terms)) {
    Walk(tile, terms, bias);
    return;
  }
  if (type_ != Type::kBool && terms.first_draft == kInt64Max) {
    const uint8_t* mask = terms.mask + tile.position * stride_;
    if (stride_ == SizeOf(type_)) {
      kernels_.widen(type_, mask, tile.count, bias);
    } else {
      for (int64_t i = 0; i < tile.count; ++i) bias[i] = LoadFloat(type_, mask + i * stride_);
    }
  }
  const auto distance = static_cast<float>(terms.position - tile.position);
  const float slope = terms.slope;
  for (int i = 0; i < kTileTokens; ++i)
    bias[i] = FiniteLogit(bias[i] * kLog2E - slope * std::fabs(distance - static_cast<float>(i)));
}

bool RowMasks::Biases(const Tile& tile, int64_t row) const {
  const RowMask& terms = rows_[row];
  if (!biased_) return false;
  if (terms.slope != 0 || terms.first_draft != kInt64Max || NeedsWalk(tile, terms)) return true;
  if (type_ == Type::kBool) return false;
  const uint8_t* mask = terms.mask + tile.position * stride_;
  const TokenBits nonzero = type_ == Type::kF32
                                ? BitsOtherThan<uint32_t>(0, mask, stride_, tile.count)
                                : BitsOtherThan<uint16_t>(0, mask, stride_, tile.count);
  return nonzero != 0 && (nonzero & Shown(mask, tile.count)) != 0;
}

bool RowMasks::RepeatsLast(int64_t row) const {
  if (row == 0) return false;
  const RowMask& terms = rows_[row];
  const RowMask& last = rows_[row - 1];
  return terms.mask == last.mask && terms.position == last.position && terms.slope == last.slope &&
         terms.first_draft == kInt64Max;
}

void RowMasks::PrefetchAfter(const Tile& tile, int64_t row) const {
  if (rows_[row].mask == nullptr || stride_ != SizeOf(type_)) return;
  Prefetch(reinterpret_cast<uintptr_t>(rows_[row].mask) + (tile.position + tile.count) * stride_,
           kTileTokens * stride_ + 1);
}

TokenBits RowMasks::Walk(const Tile& tile, const RowMask& row, float* bias) const {
  const bool tree = row.first_draft != kInt64Max;
  TokenBits bits = 0;
  int64_t counted = 0;  // Of the drafts before this one, the row sees `depth`.
  int64_t depth = 0;
  for (int64_t i = 0; i < tile.count; ++i) {
    const int64_t key = tile.positions != nullptr ? tile.positions[i] : tile.position + i;
    if (key < row.unpadded.begin || key >= row.unpadded.end) continue;
    const int64_t column = tree ? key - row.first_draft : key;
    const bool masked = row.mask != nullptr && column >= 0 && !reveals_;
    if (masked && !Shows(row.mask, column)) continue;
    int64_t place = key;
    if (tree && column >= 0) {
      if (column < counted) counted = depth = 0;
      for (; counted < column; ++counted) depth += Shows(row.mask, counted) ? 1 : 0;
      place = row.first_draft + depth;
      if (tile.positions == nullptr && (place < row.reach.begin || place >= row.reach.end))
        continue;
    }
    bits |= TokenBits{1} << i;
    if (bias == nullptr) continue;
    const float added =
        masked && type_ != Type::kBool ? LoadFloat(type_, row.mask + column * stride_) : 0;
    bias[i] = FiniteLogit(added * kLog2E -
                          row.slope * static_cast<float>(std::abs(row.position - place)));
  }
  return bits;
}

void RowMasks::Apply(int64_t row, int64_t position, int64_t count, float* scores) const {
  Tile tile;
  tile.count = kTileTokens;
  float bias[kTileTokens];
  for (int64_t at = 0; at < count; at += kTileTokens, scores += kTileTokens) {
    tile.position = position + at;
    if (biased_) {
      Bias(tile, row, bias);
      for (int i = 0; i < kTileTokens; ++i) scores[i] += bias[i];
    }
    TokenBits hidden = ~Seen(tile, row, TokensWithin(tile, rows_[row].unpadded));
    for (; hidden != 0; hidden &= hidden - 1) scores[std::countr_zero(hidden)] = -kInfinity;
  }
}

TileViewer::TileViewer(const Visible* visible, const RowMasks* masks, int64_t rows)
    : visible_(visible, rows), masks_(masks) {
  for (const Visible range : visible_) common_ = common_.Within(range);
}

SeenTokens TileViewer::Look(const Tile& tile, TokenBits* by_row) const {
  const TokenBits common = TokensWithin(tile, common_);
  const bool inside = common == TokensWithin(tile, {0, kInt64Max});
  if (inside && masks_ == nullptr) return {common, common};
  SeenTokens seen;
  for (int64_t row = 0; row < std::ssize(visible_); ++row) {
    if (masks_ != nullptr && masks_->RepeatsLast(row)) {
      by_row[row] = by_row[row - 1];
      continue;
    }
    TokenBits bits = inside ? common : TokensWithin(tile, visible_[row]);
    if (masks_ != nullptr) {
      bits = masks_->Seen(tile, row, bits);
      seen.biased = seen.biased || (bits != 0 && masks_->Biases(tile, row));
      masks_->PrefetchAfter(tile, row);
    }
    by_row[row] = bits;
    seen.by_any |= bits;
    seen.by_all &= bits;
  }
  return seen;
}

}  // namespace kvs::cpu
