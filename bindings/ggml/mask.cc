#include "mask.h"

#include <algorithm>

#include "attention_node.h"

namespace kvs_ggml {
namespace {

constexpr Half kHidden = 0xFC00;  // Minus infinity.
constexpr Half kMagnitudeBits = 0x7FFF;

}  // namespace

Mask::Mask(const ggml_tensor& node, Cell first_cell, Cell stream_cells)
    : mask_(node.src[kMaskSource]),
      cell_lists_(node.src[kCellListsSource]),
      first_cell_(first_cell),
      stream_cells_(stream_cells),
      slice_rows_(node.src[kQuerySource]->ne[1]),
      rows_(slice_rows_ * node.src[kQuerySource]->ne[3]),
      words_((columns() + 63) / 64),
      bits_(rows_ * words_) {
  for (int64_t row = 0; row < rows_; ++row) {
    ReadRow(row);
    const std::span<const uint64_t> bits(&bits_[row * words_], words_);
    if (!Continues(row)) {
      groups_.push_back({row, 1, {bits.begin(), bits.end()}, {bits.begin(), bits.end()}});
      continue;
    }
    QueryGroup& group = groups_.back();
    ++group.rows;
    for (int64_t word = 0; word < words_; ++word) {
      group.seen_by_any[word] |= bits[word];
      group.seen_by_all[word] &= bits[word];
    }
  }
}

bool Mask::Describes(const ggml_tensor& node, Cell first_cell, Cell stream_cells) const {
  const ggml_tensor& queries = *node.src[kQuerySource];
  return node.src[kMaskSource] == mask_ && node.src[kCellListsSource] == cell_lists_ &&
         first_cell == first_cell_ && stream_cells == stream_cells_ &&
         queries.ne[1] == slice_rows_ && queries.ne[1] * queries.ne[3] == rows_;
}

const Half* Mask::Row(int64_t row) const {
  return reinterpret_cast<const Half*>(static_cast<const uint8_t*>(mask_->data) +
                                       row / slice_rows_ % mask_->ne[3] * mask_->nb[3] +
                                       row % slice_rows_ * mask_->nb[1]);
}

const int32_t* Mask::ListedCells(int64_t slice) const {
  if (cell_lists_ == nullptr) return nullptr;
  return static_cast<const int32_t*>(cell_lists_->data) + slice * columns();
}

// Most words are all shown or all hidden, which two reductions find.
void Mask::ReadRow(int64_t row) {
  const Half* values = Row(row);
  const int32_t* listed = ListedCells(row / slice_rows_);
  for (int64_t word = 0; word < words_; ++word, values += 64) {
    const int count = static_cast<int>(std::min<int64_t>(64, columns() - word * 64));
    Half any_not_zero = 0;
    Half any_not_hidden = 0;
    for (int i = 0; i < count; ++i) {
      any_not_zero |= values[i];
      any_not_hidden |= values[i] ^ kHidden;
    }
    uint64_t& bits = bits_[row * words_ + word];
    if (any_not_zero == 0) bits = ~uint64_t{0} >> (64 - count);
    for (int i = 0; i < count && any_not_zero != 0 && any_not_hidden != 0; ++i) {
      if (values[i] == kHidden || (listed != nullptr && listed[word * 64 + i] < 0)) continue;
      bits |= uint64_t{1} << i;
      biased_ |= (values[i] & kMagnitudeBits) != 0;
    }
  }
}

// The next token of a sequence sees one new cell, its own, and most of those that the last saw.
bool Mask::Continues(int64_t row) const {
  if (row % slice_rows_ == 0) return false;
  const uint64_t* now = &bits_[row * words_];
  const uint64_t* before = now - words_;
  int64_t gained = 0;
  int64_t lost = 0;
  int64_t kept = 0;
  for (int64_t word = 0; word < words_; ++word) {
    if (now[word] == before[word] && (now[word] == 0 || now[word] == ~uint64_t{0})) {
      kept += now[word] != 0 ? 64 : 0;
      continue;
    }
    gained += std::popcount(now[word] & ~before[word]);
    lost += std::popcount(before[word] & ~now[word]);
    kept += std::popcount(now[word] & before[word]);
  }
  return gained <= 1 && lost < kept;
}

}  // namespace kvs_ggml
