// The pages that one sequence holds in one layer. Calls that take the pool need its lock.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "cache/layer.h"
#include "cache/page_pool.h"
#include "cache/page_table.h"

namespace kvs {

using PageWrites = absl::InlinedVector<PageWrite, 4>;

// An append that has been worked out but has changed nothing yet.
struct AppendPlan {
  // A table entry that gets another page, and which of the batch's writes fills that page.
  struct Move {
    int64_t page;
    size_t write;
  };

  int64_t length = 0;
  int64_t oldest_page = 0;
  absl::InlinedVector<Move, 2> moves;
  absl::InlinedVector<PageRef, 4> given_up;  // Shared, or read until the writes end.
  // Pages of this sequence alone that the writes may overwrite, by kind.
  std::array<absl::InlinedVector<uint32_t, 4>, 2> reusable;
  PageCounts spares_needed{};
};

class PageChain {
 public:
  explicit PageChain(const Layer& layer) : layer_(&layer) {}

  const Layer& layer() const { return *layer_; }
  const PageTable& table() const { return table_; }
  int64_t length() const { return length_; }
  int64_t first_position() const { return oldest_page_ * kPageTokens; }
  int64_t reserved_tokens() const { return std::max<int64_t>(reserved_length_ - length_, 0); }

  // Sealed pages are adjacent. The last may be partly truncated.
  RowRange SealedPages() const;

  // Spare pages are held for tokens to come.
  PageCounts spares() const { return {std::ssize(spares_[0]), std::ssize(spares_[1])}; }
  // Enough spares to append `tokens` in any chunks.
  PageCounts SparesToReserve(const PagePool& pool, int64_t tokens) const;
  // Raises the spares to `wanted`, and makes room in the table for `tokens` more.
  Status Provide(Backend& backend, PagePool& pool, const PageCounts& wanted, int64_t tokens);
  void DropSpares(PagePool& pool, const PageCounts& kept) noexcept;
  void MarkReserved(int64_t tokens) noexcept {
    reserved_length_ = std::max(reserved_length_, length_ + tokens);
  }

  // An append is these three steps, with Provide after the first and the writes before the last.
  Status PlanAppend(const PagePool& pool, RowRange rows, AppendPlan& plan, PageWrites& writes);
  void AssignTargets(AppendPlan& plan, PageWrites& writes) const noexcept;
  void CommitAppend(PagePool& pool, const AppendPlan& plan, const PageWrites& writes) noexcept;

  // Takes no reference; Share does that.
  Status CopyTable(Backend& backend, const PageChain& other) {
    return table_.CopyFrom(backend, other.table_);
  }
  void Share(PagePool& pool, const PageChain& other) noexcept;
  // Also ends any reservation.
  void Truncate(PagePool& pool, int64_t length) noexcept;

 private:
  bool IsExclusive(const PagePool& pool, PageRef page) const {
    return !pool.IsShared(layer_->ClassOf(page), page.id());
  }
  // The first page that an append may have to write or seal.
  int64_t FirstUnsettledPage() const;

  const Layer* layer_;
  PageTable table_;  // Entries below oldest_page_ are stale.
  int64_t length_ = 0;
  int64_t oldest_page_ = 0;
  int64_t reserved_length_ = 0;
  std::array<std::vector<uint32_t>, 2> spares_;
};

}  // namespace kvs
