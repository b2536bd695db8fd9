// The pages that one sequence holds in one layer. Calls that take the pool need its lock.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "cache/divisors.h"
#include "cache/layer.h"
#include "cache/page_pool.h"
#include "cache/page_table.h"

namespace kvs {

using PageWrites = absl::InlinedVector<PageWrite, 4>;

// A page that was cut while sealed and then appended to. It is unsealed again, and the sealed page
// is held beside it until it is due, for the survivors' codes.
struct ReopenedPage {
  bool given() const { return survivors.count > 0; }
  bool Is(int64_t place) const { return given() && page == place; }
  // What is left of it in a chain of that length.
  ReopenedPage CutTo(int64_t length) const {
    const int left = std::min(survivors.count, TokensInPage(length - page * kPageTokens));
    return left > 0 ? ReopenedPage{page, {survivors.page, left}} : ReopenedPage();
  }

  int64_t page = 0;  // Its place in the table: the first after the sealed ones.
  Survivors survivors;
};

// A chain's first tokens, for another to share. It counts as no reference to the pages.
struct ChainPrefix {
  int64_t oldest_page = 0;
  std::span<const PageRef> pages;
  ReopenedPage reopened;
  Divisors divisors;
};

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
  ReopenedPage reopened;  // Afterwards, as the next is.
  Divisors divisors;
  std::optional<DivisorFit> fit;  // Set if this append is to write them.
};

// Which pages a chain holds, and of what kind.
struct ChainExtent {
  int64_t end_page() const { return CeilDiv(length, kPageTokens); }
  PageCounts pages() const { return {end_page() - oldest_page - sealed.count, sealed.count}; }
  // The place in the table of one kind's page number `ordinal`.
  int64_t PageOf(int kind, int64_t ordinal) const {
    if (kind == kSealed) return sealed.first + ordinal;
    return oldest_page + ordinal + (oldest_page + ordinal < sealed.first ? 0 : sealed.count);
  }

  int64_t length = 0;
  int64_t oldest_page = 0;
  RowRange sealed;
  int survivors = 0;  // In a reopened page, whose sealed page is not one of pages().
  bool has_divisors = false;
};

class PageChain {
 public:
  explicit PageChain(const Layer& layer) : layer_(&layer) {}

  const Layer& layer() const { return *layer_; }
  const PageTable& table() const { return table_; }
  int64_t length() const { return length_; }
  int64_t oldest_page() const { return oldest_page_; }
  int64_t first_position() const { return oldest_page_ * kPageTokens; }
  const ReopenedPage& reopened() const { return reopened_; }
  const Divisors& divisors() const { return divisors_; }
  int64_t reserved_tokens() const { return std::max<int64_t>(reserved_length_ - length_, 0); }

  // Sealed pages are adjacent. The last may be partly truncated.
  RowRange SealedPages() const;
  ChainPrefix Whole() const {
    return {oldest_page_, table_.From(oldest_page_), reopened_, divisors_};
  }
  ChainExtent Extent() const {
    return {length_, oldest_page_, SealedPages(), reopened_.survivors.count, divisors_.given()};
  }
  int64_t LeastLength() const { return layer_->LeastLength(first_position()); }

  // Spare pages are held for tokens to come.
  PageCounts spares() const {
    return {std::ssize(spares_[kUnsealed]), std::ssize(spares_[kSealed])};
  }
  // Enough spares to append `tokens` in any chunks.
  PageCounts SparesToReserve(const PagePool& pool, int64_t tokens) const;
  // Raises the spares to `wanted`, and makes room in the table for `tokens` more.
  Status Provide(Backend& backend, PagePool& pool, const PageCounts& wanted, int64_t tokens);
  void DropSpares(PagePool& pool, const PageCounts& kept) noexcept;
  void MarkReserved(int64_t tokens) noexcept {
    reserved_length_ = std::max(reserved_length_, length_ + tokens);
  }

  // An append is these four steps, with Provide after the first and the writes before the last.
  // Advance changes the length and the table, and Settle gives up the pages that were replaced.
  Status PlanAppend(Backend& backend, const PagePool& pool, RowRange rows, AppendPlan& plan,
                    PageWrites& writes);
  void AssignTargets(AppendPlan& plan, PageWrites& writes) const noexcept;
  void Advance(const AppendPlan& plan, const PageWrites& writes) noexcept;
  void Settle(PagePool& pool, const AppendPlan& plan) noexcept;

  // Makes room in the table for that length.
  Status MakeRoom(Backend& backend, int64_t length) {
    return table_.Reserve(backend, oldest_page_, CeilDiv(length, kPageTokens));
  }
  // These two fill an empty chain that has room: with the first `length` tokens of `prefix`, or
  // with its spares and new divisors, whose contents the caller then writes.
  void Share(PagePool& pool, int64_t length, const ChainPrefix& prefix) noexcept;
  void HoldSpares(const ChainExtent& extent, Divisors divisors) noexcept;
  // Also ends any reservation.
  void Truncate(PagePool& pool, int64_t length) noexcept;

 private:
  bool IsExclusive(const PagePool& pool, PageRef page) const {
    return !pool.IsShared(layer_->ClassOf(page), page.id());
  }
  // The first page that an append may have to write or seal.
  int64_t FirstUnsettledPage() const;
  // Whether it holds codes that only its present divisors can decode.
  bool HasCodes() const { return SealedPages().count > 0 || reopened_.given(); }
  // After a cut or a hit: it drops divisors that depend on tokens that are gone, if it can.
  void ForgetStaleDivisors() noexcept;
  Status PlanDivisors(Backend& backend, RowRange rows, AppendPlan& plan) const;

  const Layer* layer_;
  PageTable table_;
  int64_t length_ = 0;
  int64_t oldest_page_ = 0;
  int64_t reserved_length_ = 0;
  std::array<std::vector<uint32_t>, 2> spares_;
  ReopenedPage reopened_;
  Divisors divisors_;
};

}  // namespace kvs
