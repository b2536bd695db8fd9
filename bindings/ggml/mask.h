// An attention node's mask, which is all that llama.cpp tells a backend about sequences.
#pragma once

#include <span>
#include <vector>

#include "ggml.h"
#include "slots.h"

namespace kvs_ggml {

// Queries that see much the same cells, as those of one sequence do. Any grouping gives
// the right result; a good one gives plain causal attention.
struct QueryGroup {
  int64_t first_row;
  int64_t rows;
  // A bit for each column of the mask.
  std::vector<uint64_t> seen_by_any;
  std::vector<uint64_t> seen_by_all;
};

// Rows are the queries in the order of their groups. A batch usually has them in that order, but
// may interleave its sequences. It reads the node's tensors, so it lasts for one graph.
class Mask {
 public:
  // `first_cell` begins the node's view of the keys, and a stream has `stream_cells`.
  Mask(const ggml_tensor& node, Cell first_cell, Cell stream_cells);

  bool Describes(const ggml_tensor& node, Cell first_cell, Cell stream_cells) const;

  const std::vector<QueryGroup>& groups() const { return groups_; }
  int64_t rows() const { return rows_; }
  int64_t columns() const { return mask_->ne[0]; }
  // Whether it adds anything but 0 and minus infinity, as for ALiBi.
  bool biased() const { return biased_; }

  // A row's place in the batch, counting through the node's slices.
  int64_t QueryOf(int64_t row) const { return queries_[row]; }
  bool reorders() const { return reorders_; }

  const Half* Row(int64_t row) const { return ValuesOf(QueryOf(row)); }
  bool Sees(int64_t row, int64_t column) const {
    return (bits_[QueryOf(row) * words_ + column / 64] >> column % 64 & 1) != 0;
  }

  // Calls visit(column, cell) for each bit of `columns`, which is one of the group's sets.
  template <class Visit>
  void ForEachCell(const QueryGroup& group, std::span<const uint64_t> columns,
                   const Visit& visit) const {
    const int64_t slice = group.first_row / slice_rows_;
    const int32_t* listed = ListedCells(slice);
    const Cell first =
        first_cell_ + static_cast<Cell>(listed != nullptr ? 0 : slice * stream_cells_);
    for (int64_t word = 0; word < words_; ++word) {
      ForEachBit(columns[word], [&](int bit) {
        const auto column = static_cast<int32_t>(word * 64 + bit);
        visit(column, first + (listed != nullptr ? listed[column] : column));
      });
    }
  }

 private:
  const int32_t* ListedCells(int64_t slice) const;
  const Half* ValuesOf(int64_t query) const;
  void ReadQuery(int64_t query);
  bool Continues(int64_t query, int64_t earlier) const;
  void GroupSlice(int64_t first_query);

  const ggml_tensor* mask_;
  const ggml_tensor* cell_lists_;  // [slices, columns], or null if columns are cells.
  Cell first_cell_;
  Cell stream_cells_;
  int64_t slice_rows_;
  int64_t rows_;
  int64_t words_;
  std::vector<uint64_t> bits_;  // [queries, words]
  std::vector<int64_t> queries_;
  bool reorders_ = false;
  bool biased_ = false;
  std::vector<QueryGroup> groups_;
};

}  // namespace kvs_ggml
