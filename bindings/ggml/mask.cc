#include "mask.h"

#include <algorithm>
#include <functional>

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
  for (int64_t query = 0; query < rows_; ++query) ReadQuery(query);
  for (int64_t first = 0; first < rows_; first += slice_rows_) GroupSlice(first);
  reorders_ = !std::ranges::is_sorted(queries_);
}

void Mask::GroupSlice(int64_t first_query) {
  std::vector<std::vector<int64_t>> members;
  for (int64_t query = first_query; query < first_query + slice_rows_; ++query) {
    const auto joined = std::find_if(members.rbegin(), members.rend(), [&](const auto& group) {
      return Continues(query, group.back());
    });
    (joined != members.rend() ? *joined : members.emplace_back()).push_back(query);
  }
  for (const std::vector<int64_t>& queries : members) {
    QueryGroup& group = groups_.emplace_back(
        QueryGroup{std::ssize(queries_), std::ssize(queries), std::vector<uint64_t>(words_),
                   std::vector<uint64_t>(words_, ~uint64_t{0})});
    for (const int64_t query : queries) {
      queries_.push_back(query);
      const uint64_t* bits = &bits_[query * words_];
      std::ranges::transform(group.seen_by_any, std::span(bits, words_), group.seen_by_any.begin(),
                             std::bit_or());
      std::ranges::transform(group.seen_by_all, std::span(bits, words_), group.seen_by_all.begin(),
                             std::bit_and());
    }
  }
}

bool Mask::Describes(const ggml_tensor& node, Cell first_cell, Cell stream_cells) const {
  const ggml_tensor& queries = *node.src[kQuerySource];
  return node.src[kMaskSource] == mask_ && node.src[kCellListsSource] == cell_lists_ &&
         first_cell == first_cell_ && stream_cells == stream_cells_ &&
         queries.ne[1] == slice_rows_ && queries.ne[1] * queries.ne[3] == rows_;
}

const Half* Mask::ValuesOf(int64_t query) const {
  return reinterpret_cast<const Half*>(static_cast<const uint8_t*>(mask_->data) +
                                       query / slice_rows_ % mask_->ne[3] * mask_->nb[3] +
                                       query % slice_rows_ * mask_->nb[1]);
}

const int32_t* Mask::ListedCells(int64_t slice) const {
  if (cell_lists_ == nullptr) return nullptr;
  return static_cast<const int32_t*>(cell_lists_->data) + slice * columns();
}

// Most words are all shown or all hidden, which two reductions find.
void Mask::ReadQuery(int64_t query) {
  const Half* values = ValuesOf(query);
  const int32_t* listed = ListedCells(query / slice_rows_);
  for (int64_t word = 0; word < words_; ++word, values += 64) {
    const int count = static_cast<int>(std::min<int64_t>(64, columns() - word * 64));
    Half any_not_zero = 0;
    Half any_not_hidden = 0;
    for (int i = 0; i < count; ++i) {
      any_not_zero |= values[i];
      any_not_hidden |= values[i] ^ kHidden;
    }
    uint64_t& bits = bits_[query * words_ + word];
    if (any_not_zero == 0) bits = ~uint64_t{0} >> (64 - count);
    for (int i = 0; i < count && any_not_zero != 0 && any_not_hidden != 0; ++i) {
      if (values[i] == kHidden || (listed != nullptr && listed[word * 64 + i] < 0)) continue;
      bits |= uint64_t{1} << i;
      biased_ |= (values[i] & kMagnitudeBits) != 0;
    }
  }
}

// The next token of a sequence sees one new cell, its own, and most of those that the last saw.
bool Mask::Continues(int64_t query, int64_t earlier) const {
  const uint64_t* now = &bits_[query * words_];
  const uint64_t* before = &bits_[earlier * words_];
  int64_t gained = 0;
  int64_t lost = 0;
  int64_t kept = 0;
  for (int64_t word = 0; word < words_ && gained <= 1; ++word) {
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
