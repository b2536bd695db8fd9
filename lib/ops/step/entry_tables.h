// The part of a step's description that the kernels over entries read: what a call on a cache
// works out and uploads for itself, here once for all the layers.
#pragma once

#include <array>

#include "ops/batch.h"
#include "ops/step/description.h"

namespace kvs {

class EntryTables {
 public:
  EntryTables(const Cache& cache, StepDescription& description, int64_t max_batch, int64_t max_rows,
              int64_t max_keys);

  int64_t max_batch() const { return max_batch_; }

  // Before the batch is lengthened. A sequence's entry layers must have equally many tokens.
  Status Plan(Batch batch, std::span<const RowRange> rows);
  void Omit(size_t index) noexcept;
  // Each sequence's rows among the entries that the batch completes, at a ratio above 1.
  std::span<const RowRange> Closed(int64_t ratio) const { return closed_[PlaceOf(ratio)]; }
  int64_t MostClosed(int64_t ratio) const { return max_rows_ / ratio + max_batch_; }

  void ChooseSlots(int64_t sequences, int64_t rows) noexcept;
  void Describe(Batch batch, std::span<const RowRange> rows) noexcept;

  // These are in the kernels' memory. See StepRows for the first two.
  std::span<const RowRange> Ranges() const { return description_.Slots(ranges_, 0); }
  const int32_t* Owners() const { return description_.Slots(by_row_, kOwnerRow).data(); }
  std::span<const EntryChain> Chains(int stored) const {
    return description_.Slots(chains_, stored);
  }
  EntryPages Pages(int stored) const;
  // [rows]: each row's position, and how many entries it sees.
  Tensor Positions() const { return IntegersOf("positions", by_row_, kPositionRow); }
  Tensor Cutoffs(int64_t ratio) const { return IntegersOf("cutoff", by_row_, PlaceOf(ratio)); }
  // [sequences]: the entries before the batch.
  Tensor Bases(int64_t ratio) const { return IntegersOf("base", bases_, PlaceOf(ratio)); }

 private:
  static constexpr std::array<int64_t, 3> kRatios{1, 4, 128};
  // The rows of `by_row_` that follow its cutoffs.
  static constexpr int64_t kPositionRow = kRatios.size();
  static constexpr int64_t kOwnerRow = kPositionRow + 1;

  static int64_t PlaceOf(int64_t ratio) {
    return std::ranges::find(kRatios, ratio) - kRatios.begin();
  }
  Tensor IntegersOf(const char* name, StepDescription::Table<int32_t> table, int64_t row) const;

  const Cache& cache_;
  StepDescription& description_;
  int64_t max_batch_;
  int64_t max_rows_;
  int64_t max_keys_;
  StepDescription::Table<EntryChain> chains_;  // A row for each stored layer.
  StepDescription::Table<RowRange> ranges_;
  StepDescription::Table<int32_t> bases_;  // A row for each ratio.
  StepDescription::Table<int32_t> by_row_;
  std::vector<int64_t> lengths_;  // Each sequence's tokens before the batch.
  std::array<RowRanges, kRatios.size()> closed_;
};

}  // namespace kvs
