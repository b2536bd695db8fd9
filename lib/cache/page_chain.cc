#include "cache/page_chain.h"

#include <algorithm>
#include <utility>

namespace kvs {

PageCounts LoadedChain::NewPages() const {
  PageCounts pages = extent.pages();
  pages[kSealed] += extent.survivors > 0 ? 1 : 0;
  for (const PageRef page : shared) pages[page.kind()] -= page.exists() ? 1 : 0;
  return pages;
}

int64_t PageChain::FirstUnsettledPage() const {
  int64_t page = length_ / kPageTokens;
  const int64_t first = std::max(oldest_page_, FirstSealable());
  while (layer_->seals() && page > first && !table_[page - 1].sealed()) --page;
  return page;
}

RowRange PageChain::SealedPages() const {
  const int64_t first = std::max(oldest_page_, FirstSealable());
  int64_t end = layer_->seals() ? table_.size() : 0;
  while (end > first && !table_[end - 1].sealed()) --end;
  return {first, std::max<int64_t>(end - first, 0)};
}

std::vector<OffsetRun> PageChain::Runs() const {
  std::vector<OffsetRun> runs;
  for (int64_t page = oldest_page_; last_offset() != 0 && page < table_.size(); ++page) {
    if (runs.empty() || runs.back().offset != table_.Offset(page))
      runs.push_back({page, table_.Offset(page)});
  }
  return runs;
}

int64_t PageChain::PrivateBytes(const PagePool& pool) const {
  PageCounts pages = spares();
  const auto count = [&](PageRef page) { pages[page.kind()] += IsExclusive(pool, page) ? 1 : 0; };
  const FreedPages gap = freed();
  for (int64_t at = gap.Skip(0); at < table_.size(); at = gap.Skip(at + 1)) count(table_[at]);
  if (reopened_.given()) count(reopened_.survivors.page);
  return layer_->Bytes(pages);
}

PageCounts PageChain::SparesToReserve(const PagePool& pool, int64_t tokens) const {
  if (tokens == 0) return {};
  const int64_t length = length_ + tokens;
  const int64_t tail = length_ / kPageTokens;
  const bool tail_writable =
      tail < table_.size() && !table_[tail].sealed() && IsExclusive(pool, table_[tail]);
  const int64_t unsettled = FirstUnsettledPage();
  // The exact pages are never recycled, so they are counted apart.
  const int64_t first_recent = layer_->ExactPages();
  const int64_t first_new = tail + (tail_writable ? 1 : 0);
  const int64_t end = CeilDiv(length, kPageTokens);
  const int64_t exact = std::max<int64_t>(std::min(first_recent, end) - first_new, 0);
  const int64_t opened = end - first_new - exact;
  const int64_t sealed = layer_->SealEnd(length) - std::max(unsettled, FirstSealable());

  // Unshared pages become spares again when they are sealed or leave the window.
  PageCounts recycled{};
  const int64_t from = layer_->MostPages() < kMaxTokens ? oldest_page_ : unsettled;
  for (int64_t page = std::max(from, first_recent); page < table_.size(); ++page) {
    if (IsExclusive(pool, table_[page])) ++recycled[table_[page].kind()];
  }
  return {exact + std::max<int64_t>(
                      std::min(opened, layer_->MostRecentPages() - recycled[kUnsealed]), 0),
          std::max<int64_t>(std::min(sealed, layer_->MostPages() + 1 - recycled[kSealed]), 0)};
}

Status PageChain::TakeSpares(Backend& backend, PagePool& pool, const PageCounts& wanted,
                             int64_t tokens) {
  for (int kind = 0; kind < kPageKinds; ++kind) {
    const int64_t missing = std::max<int64_t>(wanted[kind] - std::ssize(spares_[kind]), 0);
    KVS_TRY(pool.Take(layer_->size_classes[kind], missing, spares_[kind]));
  }
  return MakeRoom(backend, length_ + tokens);
}

void PageChain::DropSpares(PagePool& pool, const PageCounts& kept) noexcept {
  for (int kind = 0; kind < kPageKinds; ++kind) {
    std::vector<uint32_t>& spares = spares_[kind];
    for (; std::ssize(spares) > kept[kind]; spares.pop_back())
      pool.Release(layer_->size_classes[kind], spares.back());
    if (kept[kind] == 0 && !undoable_length_) spares = std::vector<uint32_t>();
  }
}

void PageChain::ForgetStaleDivisors() noexcept {
  if (length_ < kFitPages * kPageTokens && !HasCodes()) divisors_ = {};
}

Status PageChain::PlanDivisors(Backend& backend, RowRange rows, AppendPlan& plan) const {
  const LayerStorage& storage = layer_->storage;
  if (!storage.levels_keys()) return OkStatus();
  // Until the pages to fit on are full, divisors may change unless some keys are encoded with them.
  const bool settled = length_ >= kFitPages * kPageTokens
                           ? divisors_.given() || HasCodes()
                           : HasCodes() && (storage.compresses_keys() || FirstSealable() == 0);
  if (settled) return OkStatus();
  plan.divisors = {};

  const RowRange fitted = layer_->FitTokens(oldest_page_);
  const int64_t first_page = fitted.first / kPageTokens;
  const int64_t begin = fitted.first;
  const int64_t end = begin + fitted.count;
  if (plan.length < end) return OkStatus();
  KVS_ASSIGN(plan.divisors, Divisors::Allocate(backend, storage));
  const int64_t first_added = std::clamp(length_, begin, end);
  plan.fit = DivisorFit{.divisors = plan.divisors.data(),
                        .held = {table_[first_page], table_[first_page + 1]},
                        .kept = static_cast<int>(first_added - begin),
                        .skips_first = first_page == 0,
                        .added = end - first_added,
                        .first_row = rows.first + first_added - length_,
                        .offset = plan.offset};
  return OkStatus();
}

Status PageChain::PlanAppend(Backend& backend, const PagePool& pool, RowRange rows,
                             AppendPlan& plan, PageWrites& writes) {
  plan.length = length_ + rows.count;
  plan.oldest_page = oldest_page_;
  plan.reopened = reopened_;
  plan.divisors = divisors_;
  plan.offset = last_offset();
  if (rows.count == 0) return OkStatus();
  if (plan.length > undoable_length_.value_or(plan.length)) {
    return FailedPrecondition(
        "cannot add %d rows to a layer for which the undoable batch has %d left; finish or undo it "
        "first",
        rows.count, *undoable_length_ - length_);
  }
  plan.oldest_page = std::max(oldest_page_, layer_->OldestKept(length_, plan.length));
  const int64_t end = CeilDiv(plan.length, kPageTokens);
  const Visible due{FirstSealable(), layer_->SealEnd(plan.length)};  // In pages.
  const FreedPages freed = layer_->FreedBefore(plan.oldest_page);

  // Refuse an absurd size before the work grows with it.
  const int64_t new_pages = freed.HeldBefore(end) - freed.HeldBefore(table_.size());
  const int64_t new_sealed = due.Within({std::max(table_.size(), freed.end), end}).size();
  if (const int64_t bytes = layer_->Bytes({new_pages - new_sealed, new_sealed});
      bytes > pool.budget()) {
    return pool.CheckRoom(bytes);
  }
  KVS_TRY(PlanDivisors(backend, rows, plan));

  const auto give_up = [&](PageRef page, bool may_overwrite) {
    if (may_overwrite && IsExclusive(pool, page))
      return plan.reusable[page.kind()].push_back(page.id());
    plan.given_up.push_back(page);
  };
  for (int64_t page = std::max(oldest_page_, freed.first);
       page < std::min(freed.end, table_.size()); ++page)
    give_up(table_[page], true);
  if (reopened_.given() && reopened_.page < plan.oldest_page)
    give_up(std::exchange(plan.reopened, {}).survivors.page, true);
  PageCounts targets{};
  for (int64_t page = freed.Skip(FirstUnsettledPage()); page < end; page = freed.Skip(page + 1)) {
    const PageRef old = table_[page];
    const bool seal = page >= due.begin && page < due.end;
    const int kept = TokensInPage(length_ - page * kPageTokens);
    const int added = TokensInPage(plan.length - page * kPageTokens) - kept;
    if (added == 0 && !seal) continue;
    PageWrite write{old,
                    old,
                    kept,
                    added,
                    rows.first + page * kPageTokens + kept - length_,
                    plan.divisors.data()};
    if (added > 0) write.offset = plan.offset;
    const bool reopens = old.exists() && old.sealed() && layer_->storage.compresses();
    if (reopens) plan.reopened = {page, {old, kept}};
    if (seal && plan.reopened.Is(page)) {
      write.survivors = std::exchange(plan.reopened, {}).survivors;
      give_up(write.survivors.page, false);
    }
    if (seal || !old.exists() || old.sealed() || !IsExclusive(pool, old)) {
      write.target = PageRef(0, seal);
      plan.moves.push_back({page, writes.size()});
      ++targets[seal ? kSealed : kUnsealed];
      if (old.exists() && !reopens) give_up(old, seal && !old.sealed());
    }
    writes.push_back(write);
  }
  for (int kind = 0; kind < kPageKinds; ++kind) {
    plan.spares_needed[kind] =
        std::max<int64_t>(targets[kind] - std::ssize(plan.reusable[kind]), 0);
    // Settle may turn freed pages into spares, and must not allocate.
    if (KeepsSparesAt(plan.length)) {
      spares_[kind].reserve(spares_[kind].size() + plan.reusable[kind].size() +
                            plan.given_up.size());
    }
  }
  return OkStatus();
}

void PageChain::AssignTargets(AppendPlan& plan, PageWrites& writes) const noexcept {
  PageCounts unused = spares();
  for (const AppendPlan::Move& move : plan.moves) {
    PageRef& target = writes[move.write].target;
    const int kind = target.kind();
    auto& reusable = plan.reusable[kind];
    target = PageRef(reusable.empty() ? spares_[kind][--unused[kind]] : reusable.back(),
                     target.sealed());
    if (!reusable.empty()) reusable.pop_back();
  }
}

void PageChain::Advance(const AppendPlan& plan, const PageWrites& writes) noexcept {
  length_ = plan.length;
  oldest_page_ = plan.oldest_page;
  reopened_ = plan.reopened;
  divisors_ = plan.divisors;
  for (const AppendPlan::Move& move : plan.moves) {
    table_.Set(move.page, writes[move.write].target);
    if (move.page >= table_.size()) table_.SetOffset(move.page, plan.offset);
  }
  table_.Resize(CeilDiv(length_, kPageTokens));
  if (!plan.moves.empty()) table_.Publish(plan.moves.front().page);
}

void PageChain::Settle(PagePool& pool, const AppendPlan& plan) noexcept {
  const bool reserving = KeepsSparesAt(length_);
  const auto give_up = [&](PageRef page) {
    if (reserving && IsExclusive(pool, page)) return spares_[page.kind()].push_back(page.id());
    Release(pool, page);
  };
  for (int kind = 0; kind < kPageKinds; ++kind) {
    spares_[kind].resize(spares_[kind].size() - plan.spares_needed[kind]);
    for (const uint32_t id : plan.reusable[kind]) give_up(PageRef(id, kind == kSealed));
  }
  for (const PageRef page : plan.given_up) give_up(page);
  if (!reserving) DropSpares(pool, {});
}

void PageChain::Share(PagePool& pool, int64_t length, const ChainPrefix& prefix) noexcept {
  length_ = length;
  table_.Resize(CeilDiv(length, kPageTokens));
  oldest_page_ = table_.size() > std::ssize(prefix.kept) ? prefix.oldest_page : 0;
  const auto share = [&](PageRef page) { pool.Share(layer_->ClassOf(page), page.id()); };
  const FreedPages gap = freed();
  for (int64_t at = gap.Skip(0); at < table_.size(); at = gap.Skip(at + 1)) {
    table_.Set(at, at < prefix.oldest_page ? prefix.kept[at] : prefix.pages[at - oldest_page_]);
    share(table_[at]);
  }
  table_.PublishHeld(gap);
  reopened_ = prefix.reopened.CutTo(length);
  if (reopened_.given()) share(reopened_.survivors.page);
  divisors_ = prefix.divisors;
  ForgetStaleDivisors();
}

void PageChain::Fork(PagePool& pool, const PageChain& source) noexcept {
  const FreedPages gap = source.freed();
  const int64_t end = source.last_offset() != 0 ? source.table_.size() : 0;
  for (int64_t at = gap.Skip(0); at < end; at = gap.Skip(at + 1))
    table_.SetOffset(at, source.table_.Offset(at));
  Share(pool, source.length_, source.Whole());
  shifts_ = source.shifts_;
}

void PageChain::AdoptSpares(PagePool& pool, const LoadedChain& loaded, Divisors divisors) noexcept {
  const ChainExtent& extent = loaded.extent;
  divisors_ = std::move(divisors);
  if (extent.survivors > 0) {
    reopened_ = {extent.sealed.first + extent.sealed.count,
                 {PageRef(spares_[kSealed].back(), true), extent.survivors}};
    spares_[kSealed].pop_back();
  }
  length_ = extent.length;
  oldest_page_ = extent.oldest_page;
  table_.Resize(extent.end_page());
  for (int kind = 0; kind < kPageKinds; ++kind) {
    const std::vector<uint32_t> ids = std::exchange(spares_[kind], {});
    auto next = ids.rbegin();
    for (int64_t ordinal = 0; ordinal < extent.pages()[kind]; ++ordinal) {
      const int64_t page = extent.PageOf(kind, ordinal);
      const bool shares = loaded.Shares(page);
      table_.Set(page, shares ? loaded.shared[page] : PageRef(*next++, kind == kSealed));
      if (shares) pool.Share(layer_->size_classes[kind], table_[page].id());
    }
  }
  shifts_ = extent.shifts;
  for (int64_t page = 0; page < extent.kept_pages; ++page) table_.SetOffset(page, 0);
  int64_t end = table_.size();
  for (auto run = extent.runs.rbegin(); run != extent.runs.rend(); ++run) {
    while (end > run->first_page) table_.SetOffset(--end, run->offset);
  }
  table_.PublishHeld(freed());
}

void PageChain::Truncate(PagePool& pool, int64_t length) noexcept {
  reserved_length_ = 0;
  DropSpares(pool, {});
  if (length < length_) {
    const int64_t pages = CeilDiv(length, kPageTokens);
    const FreedPages gap = freed();
    for (int64_t held = gap.HeldBefore(table_.size()); held-- > gap.HeldBefore(pages);)
      Release(pool, table_[gap.PageAfter(held)]);
    if (KeepsAll(length)) oldest_page_ = shifts_.floor_page = 0;
    table_.Resize(pages);
    length_ = length;
    const ReopenedPage before = std::exchange(reopened_, reopened_.CutTo(length));
    if (before.given() && !reopened_.given()) Release(pool, before.survivors.page);
    ForgetStaleDivisors();
  }
  if (length_ > shifts_.in_place) return;
  // No moved token is left. New ones extend the prefix, unless their window is cut short.
  shifts_.in_place = reaches_past_floor() ? RoundDown(length_, kPageTokens) : kInt64Max;
}

void PageChain::Shift(PagePool& pool, RowRange dropped) noexcept {
  Truncate(pool, length_);
  const int64_t end = dropped.first + dropped.count;
  const int64_t tokens = dropped.count * kPageTokens;
  for (int64_t page = std::max(dropped.first, oldest_page_); page < end; ++page)
    Release(pool, table_[page]);
  const int64_t moved = layer_->storage.rope.given() ? tokens : 0;
  for (int64_t page = std::max(end, oldest_page_); page < table_.size(); ++page) {
    table_.Set(page - dropped.count, table_[page]);
    table_.SetOffset(page - dropped.count, static_cast<int32_t>(table_.Offset(page) - moved));
  }
  table_.Resize(table_.size() - dropped.count);
  length_ -= tokens;

  // A window that loses pages reaches further back than it did.
  const bool reaches_back = oldest_page_ < end || reaches_past_floor();
  if (oldest_page_ > dropped.first)
    oldest_page_ = layer_->FreedBefore(std::max(dropped.first, oldest_page_ - dropped.count)).end;
  shifts_ = {std::min(shifts_.in_place, dropped.first * kPageTokens),
             reaches_back ? oldest_page_ : 0};
  table_.Publish(std::max(dropped.first, oldest_page_));

  if (reopened_.given() && reopened_.page >= end) {
    reopened_.page -= dropped.count;
  } else if (reopened_.given() && reopened_.page >= dropped.first) {
    Release(pool, std::exchange(reopened_, {}).survivors.page);
  }
  ForgetStaleDivisors();
}

}  // namespace kvs
