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

// A sealed page that was truncated and then appended to, so it has been decoded to an unsealed one.
// The old page is kept so that, on resealing, its remaining tokens ("survivors") reuse their codes.
struct ReopenedPage {
  bool given() const { return survivors.count > 0; }
  bool Is(int64_t place) const { return given() && page == place; }
  // The same after the chain is truncated to `length`; empty if no survivor is left.
  ReopenedPage CutTo(int64_t length) const {
    const int left = std::min(survivors.count, TokensInPage(length - page * kPageTokens));
    return left > 0 ? ReopenedPage{page, {survivors.page, left}} : ReopenedPage();
  }

  int64_t page = 0;  // Its index in the page table: the first after the sealed pages.
  Survivors survivors;
};

// What shifts have done to a chain, besides giving its pages offsets.
struct ShiftHistory {
  // So many first tokens have never moved, and so are still a prefix of what was appended.
  int64_t in_place = kInt64Max;
  // While this is the window's oldest page, the window may reach back past it, and sees less.
  int64_t floor_page = 0;
};

// A view of a chain's first pages, for another chain to share. It holds no page references.
struct ChainPrefix {
  int64_t oldest_page = 0;
  std::span<const PageRef> pages;  // From the oldest on.
  ReopenedPage reopened;
  Divisors divisors;
  std::span<const PageRef> kept;  // Those before the freed ones.
};

// An append that has been worked out but has changed nothing yet.
struct AppendPlan {
  // A table entry that gets a new page, and the index of the PageWrite that fills that page.
  struct Move {
    int64_t page;
    size_t write;
  };

  int64_t length = 0;
  int64_t oldest_page = 0;
  int32_t offset = 0;  // Of the pages that get new tokens.
  absl::InlinedVector<Move, 2> moves;
  absl::InlinedVector<PageRef, 4> given_up;  // To release afterwards; not reusable.
  // Unshared pages that this append replaces, and whose memory it may reuse; by kind.
  std::array<absl::InlinedVector<uint32_t, 4>, 2> reusable;
  PageCounts spares_needed{};
  ReopenedPage reopened;  // This and `divisors` are the chain's after the append.
  Divisors divisors;
  std::optional<DivisorFit> fit;  // Set if this append must fit the divisors.
};

// Which pages a chain holds, and of what kind.
struct ChainExtent {
  int64_t end_page() const { return CeilDiv(length, kPageTokens); }
  FreedPages freed() const { return {kept_pages, oldest_page}; }
  PageCounts pages() const { return {freed().HeldBefore(end_page()) - sealed.count, sealed.count}; }
  // The table index of the `ordinal`-th page of that kind.
  int64_t PageOf(int kind, int64_t ordinal) const {
    if (kind == kSealed) return sealed.first + ordinal;
    const int64_t page = freed().PageAfter(ordinal);
    return page + (page < sealed.first ? 0 : sealed.count);
  }

  int64_t length = 0;
  int64_t oldest_page = 0;
  RowRange sealed;
  int survivors = 0;  // Tokens in a ReopenedPage. pages() does not count its old sealed page.
  bool has_divisors = false;
  int64_t kept_pages = 0;         // Those before the freed ones.
  std::vector<OffsetRun> runs{};  // As from PageChain::Runs.
  ShiftHistory shifts{};
};

// A chain that a load is about to make: the pages that it shares, and so those that must be new.
struct LoadedChain {
  bool Shares(int64_t page) const { return page < std::ssize(shared) && shared[page].exists(); }
  PageCounts NewPages() const;

  ChainExtent extent;
  std::vector<PageRef> shared;  // By table index, and of the extent's kinds. It may have holes.
  Divisors divisors;            // Those of the shared pages; new ones if not given.
};

class PageChain {
 public:
  explicit PageChain(const Layer& layer) : layer_(&layer) {}

  const Layer& layer() const { return *layer_; }
  const PageTable& table() const { return table_; }
  int64_t length() const { return length_; }
  int64_t oldest_page() const { return oldest_page_; }
  FreedPages freed() const { return layer_->FreedBefore(oldest_page_); }
  int64_t first_position() const { return oldest_page_ * kPageTokens; }
  const ReopenedPage& reopened() const { return reopened_; }
  const Divisors& divisors() const { return divisors_; }
  int64_t reserved_tokens() const { return std::max<int64_t>(reserved_length_ - length_, 0); }

  // Sealed pages are adjacent. The last may be partly truncated.
  RowRange SealedPages() const;
  ChainPrefix Whole() const {
    return {oldest_page_, table_.From(oldest_page_), reopened_, divisors_,
            table_.From(0).first(freed().first)};
  }
  ChainExtent Extent() const {
    return {length_,           oldest_page_,  SealedPages(), reopened_.survivors.count,
            divisors_.given(), freed().first, Runs(),        shifts_};
  }
  // Whether it holds all of those positions.
  bool Holds(Visible positions) const {
    return positions.begin >= 0 && positions.end <= length_ &&
           (positions.begin >= first_position() || KeepsAll(positions.end));
  }
  // Whether its first `tokens` all lie before any freed page.
  bool KeepsAll(int64_t tokens) const { return tokens <= freed().first * kPageTokens; }
  // The least length, other than those, at which the next query finds its whole window.
  int64_t LeastLength() const { return layer_->LeastLength(first_position()); }
  bool CanCutTo(int64_t length) const {
    return KeepsAll(length) || length >= (reaches_past_floor() ? first_position() : LeastLength());
  }

  const ShiftHistory& shifts() const { return shifts_; }
  bool reaches_past_floor() const { return oldest_page_ > 0 && oldest_page_ == shifts_.floor_page; }
  // Offsets never rise along the table, and new tokens take the last page's.
  int32_t last_offset() const {
    return table_.size() > oldest_page_ ? table_.Offset(table_.size() - 1) : 0;
  }
  // Null if all are 0.
  const int32_t* device_offsets() const {
    return last_offset() != 0 ? table_.device_offsets() : nullptr;
  }
  // From the oldest page on; empty if all offsets are 0.
  std::vector<OffsetRun> Runs() const;
  // In the pages, spares included, that neither another chain nor the prefix store holds.
  int64_t PrivateBytes(const PagePool& pool) const;

  // Spares are pages that are reserved for future tokens, and are not yet in the table.
  PageCounts spares() const {
    return {std::ssize(spares_[kUnsealed]), std::ssize(spares_[kSealed])};
  }
  // Enough spares to append `tokens` in any chunks.
  PageCounts SparesToReserve(const PagePool& pool, int64_t tokens) const;
  // Takes pages until it has `wanted` spares, and grows the table for `tokens` more.
  Status TakeSpares(Backend& backend, PagePool& pool, const PageCounts& wanted, int64_t tokens);
  void DropSpares(PagePool& pool, const PageCounts& kept) noexcept;
  void MarkReserved(int64_t tokens) noexcept {
    reserved_length_ = std::max(reserved_length_, length_ + tokens);
  }

  // An append is PlanAppend, TakeSpares, AssignTargets, Advance and Settle, with the page writes
  // before Settle. Advance updates the length and the table; Settle releases the replaced pages.
  Status PlanAppend(Backend& backend, const PagePool& pool, RowRange rows, AppendPlan& plan,
                    PageWrites& writes);
  void AssignTargets(AppendPlan& plan, PageWrites& writes) const noexcept;
  void Advance(const AppendPlan& plan, const PageWrites& writes) noexcept;
  void Settle(PagePool& pool, const AppendPlan& plan) noexcept;

  // Makes room in the table for that length.
  Status MakeRoom(Backend& backend, int64_t length, bool with_offsets = false) {
    return table_.Reserve(backend, freed(), CeilDiv(length, kPageTokens), with_offsets);
  }
  // Each fills an empty chain whose table has room. Share takes `length` tokens of `prefix`.
  // AdoptSpares puts the spares in the table, between any shared pages, for a load to fill.
  void Share(PagePool& pool, int64_t length, const ChainPrefix& prefix) noexcept;
  void Fork(PagePool& pool, const PageChain& source) noexcept;
  void AdoptSpares(PagePool& pool, const LoadedChain& loaded, Divisors divisors) noexcept;
  // Also ends any reservation.
  void Truncate(PagePool& pool, int64_t length) noexcept;
  // Frees those whole pages, moves the later ones down, and ends any reservation. If the layer has
  // RoPE, the table has room for offsets.
  void Shift(PagePool& pool, RowRange dropped) noexcept;

 private:
  friend class ChainCheckpoint;

  // Whether the pages that an append frees become spares.
  bool KeepsSparesAt(int64_t length) const { return reserved_length_ > length || undoable_length_; }
  bool IsExclusive(const PagePool& pool, PageRef page) const {
    return !pool.IsShared(layer_->ClassOf(page), page.id());
  }
  // Normally the layer's ExactPages; but a shift that keeps nothing can put a sealed page first.
  int64_t FirstSealable() const {
    const bool opens_sealed =
        oldest_page_ == 0 && length_ > 0 && (table_[0].sealed() || reopened_.Is(0));
    return opens_sealed ? 0 : layer_->ExactPages();
  }
  void Release(PagePool& pool, PageRef page) const noexcept {
    pool.Release(layer_->ClassOf(page), page.id());
  }
  // The first page that an append may have to write or seal.
  int64_t FirstUnsettledPage() const;
  // Whether it holds codes that only its present divisors can decode.
  bool HasCodes() const { return SealedPages().count > 0 || reopened_.given(); }
  // After a cut or a prefix hit, drops divisors fitted to lost tokens, unless codes need them.
  void ForgetStaleDivisors() noexcept;
  Status PlanDivisors(Backend& backend, RowRange rows, AppendPlan& plan) const;

  const Layer* layer_;
  PageTable table_;
  int64_t length_ = 0;
  int64_t oldest_page_ = 0;
  int64_t reserved_length_ = 0;
  std::optional<int64_t> undoable_length_;  // In an undoable batch, the most that it may reach.
  std::array<std::vector<uint32_t>, 2> spares_;
  ReopenedPage reopened_;
  Divisors divisors_;
  ShiftHistory shifts_;
};

}  // namespace kvs
