#include "cache/page_chain.h"

#include <algorithm>
#include <utility>

namespace kvs {

int64_t PageChain::FirstUnsettledPage() const {
  int64_t page = length_ / kPageTokens;
  while (layer_->seals() && page > std::max<int64_t>(oldest_page_, 1) && !table_[page - 1].sealed())
    --page;
  return page;
}

RowRange PageChain::SealedPages() const {
  const int64_t first = std::max<int64_t>(oldest_page_, 1);
  int64_t end = layer_->seals() ? table_.size() : 0;
  while (end > first && !table_[end - 1].sealed()) --end;
  return {first, std::max<int64_t>(end - first, 0)};
}

PageCounts PageChain::SparesToReserve(const PagePool& pool, int64_t tokens) const {
  if (tokens == 0) return {};
  const int64_t length = length_ + tokens;
  const int64_t tail = length_ / kPageTokens;
  const bool tail_writable =
      tail < table_.size() && !table_[tail].sealed() && IsExclusive(pool, table_[tail]);
  const int64_t unsettled = FirstUnsettledPage();
  // A sealing layer's first page is never recycled, so it is counted apart.
  const int64_t first_recent = layer_->seals() ? 1 : 0;
  const int64_t first_page = tail < first_recent && !tail_writable ? 1 : 0;
  const int64_t opened = CeilDiv(length, kPageTokens) - tail - (tail_writable ? 1 : 0) - first_page;
  const int64_t sealed = layer_->SealEnd(length) - std::max<int64_t>(unsettled, 1);

  // Unshared pages become spares again when they are sealed or leave the window.
  PageCounts recycled{};
  const int64_t from = layer_->MostPages() < kMaxTokens ? oldest_page_ : unsettled;
  for (int64_t page = std::max(from, first_recent); page < table_.size(); ++page) {
    if (IsExclusive(pool, table_[page])) ++recycled[table_[page].kind()];
  }
  return {first_page + std::max<int64_t>(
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
    if (kept[kind] == 0) spares = std::vector<uint32_t>();
  }
}

void PageChain::ForgetStaleDivisors() noexcept {
  if (length_ < kFitPages * kPageTokens && !HasCodes()) divisors_ = {};
}

Status PageChain::PlanDivisors(Backend& backend, RowRange rows, AppendPlan& plan) const {
  const LayerStorage& storage = layer_->storage;
  if (!storage.levels_keys()) return OkStatus();
  // Until the pages to fit on are full, divisors may change unless some keys are encoded with them.
  const bool settled = length_ >= kFitPages * kPageTokens ? divisors_.given() || HasCodes()
                                                          : HasCodes() && storage.compresses_keys();
  if (settled) return OkStatus();
  plan.divisors = {};

  // Only a chain from a version 1 file can have left its first pages behind with no divisors.
  const int64_t first_page = std::max(layer_->FirstFitPage(), oldest_page_);
  const int64_t begin = first_page * kPageTokens;
  const int64_t end = std::max(kFitPages, first_page + 1) * kPageTokens;
  if (plan.length < end) return OkStatus();
  KVS_ASSIGN(plan.divisors, Divisors::Allocate(backend, storage));
  const int64_t first_added = std::clamp(length_, begin, end);
  plan.fit = DivisorFit{.divisors = plan.divisors.data(),
                        .held = {table_[first_page], table_[first_page + 1]},
                        .kept = static_cast<int>(first_added - begin),
                        .skips_first = first_page == 0,
                        .added = end - first_added,
                        .first_row = rows.first + first_added - length_};
  return OkStatus();
}

Status PageChain::PlanAppend(Backend& backend, const PagePool& pool, RowRange rows,
                             AppendPlan& plan, PageWrites& writes) {
  plan.length = length_ + rows.count;
  plan.oldest_page = oldest_page_;
  plan.reopened = reopened_;
  plan.divisors = divisors_;
  if (rows.count == 0) return OkStatus();
  plan.oldest_page = std::max(oldest_page_, layer_->OldestKept(length_, plan.length));
  const int64_t end = CeilDiv(plan.length, kPageTokens);
  const int64_t seal_end = layer_->SealEnd(plan.length);

  // Refuse an absurd size before the work grows with it.
  const int64_t first_new = std::max(table_.size(), plan.oldest_page);
  const int64_t new_sealed = std::max<int64_t>(seal_end - std::max<int64_t>(first_new, 1), 0);
  if (const int64_t bytes = layer_->Bytes({end - first_new - new_sealed, new_sealed});
      bytes > pool.budget()) {
    return pool.CheckRoom(bytes);
  }
  KVS_TRY(PlanDivisors(backend, rows, plan));

  const auto give_up = [&](PageRef page, bool may_overwrite) {
    if (may_overwrite && IsExclusive(pool, page))
      return plan.reusable[page.kind()].push_back(page.id());
    plan.given_up.push_back(page);
  };
  for (int64_t page = oldest_page_; page < std::min(plan.oldest_page, table_.size()); ++page)
    give_up(table_[page], true);
  if (reopened_.given() && reopened_.page < plan.oldest_page)
    give_up(std::exchange(plan.reopened, {}).survivors.page, true);
  PageCounts targets{};
  for (int64_t page = std::max(FirstUnsettledPage(), plan.oldest_page); page < end; ++page) {
    const PageRef old = table_[page];
    const bool seal = page >= 1 && page < seal_end;
    const int kept = TokensInPage(length_ - page * kPageTokens);
    const int added = TokensInPage(plan.length - page * kPageTokens) - kept;
    if (added == 0 && !seal) continue;
    PageWrite write{old,
                    old,
                    kept,
                    added,
                    rows.first + page * kPageTokens + kept - length_,
                    plan.divisors.data()};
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
    if (reserved_length_ > plan.length) {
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
  table_.Resize(CeilDiv(length_, kPageTokens));
  for (const AppendPlan::Move& move : plan.moves) table_.Set(move.page, writes[move.write].target);
  if (!plan.moves.empty()) table_.Publish(plan.moves.front().page);
}

void PageChain::Settle(PagePool& pool, const AppendPlan& plan) noexcept {
  const bool reserving = reserved_tokens() > 0;
  const auto give_up = [&](PageRef page) {
    if (reserving && IsExclusive(pool, page)) return spares_[page.kind()].push_back(page.id());
    pool.Release(layer_->ClassOf(page), page.id());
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
  oldest_page_ = std::min(prefix.oldest_page, table_.size());
  const auto share = [&](PageRef page) { pool.Share(layer_->ClassOf(page), page.id()); };
  for (int64_t at = oldest_page_; at < table_.size(); ++at) {
    table_.Set(at, prefix.pages[at - oldest_page_]);
    share(table_[at]);
  }
  table_.Publish(oldest_page_);
  reopened_ = prefix.reopened.CutTo(length);
  if (reopened_.given()) share(reopened_.survivors.page);
  divisors_ = prefix.divisors;
  ForgetStaleDivisors();
}

void PageChain::AdoptSpares(const ChainExtent& extent, Divisors divisors) noexcept {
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
    for (int64_t ordinal = 0; ordinal < std::ssize(ids); ++ordinal)
      table_.Set(extent.PageOf(kind, ordinal), PageRef(ids.rbegin()[ordinal], kind == kSealed));
  }
  table_.Publish(oldest_page_);
}

void PageChain::Truncate(PagePool& pool, int64_t length) noexcept {
  reserved_length_ = 0;
  DropSpares(pool, {});
  if (length >= length_) return;
  const int64_t pages = CeilDiv(length, kPageTokens);
  for (int64_t page = table_.size() - 1; page >= std::max(pages, oldest_page_); --page) {
    pool.Release(layer_->ClassOf(table_[page]), table_[page].id());
  }
  table_.Resize(pages);
  length_ = length;
  oldest_page_ = std::min(oldest_page_, pages);
  const ReopenedPage before = std::exchange(reopened_, reopened_.CutTo(length));
  if (before.given() && !reopened_.given())
    pool.Release(layer_->ClassOf(before.survivors.page), before.survivors.page.id());
  ForgetStaleDivisors();
}

}  // namespace kvs
