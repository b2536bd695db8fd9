#include "cache/checkpoint.h"

#include <algorithm>

namespace kvs {

ChainCheckpoint::ChainCheckpoint(PageChain& chain, const PagePool& pool, int64_t rows)
    : chain_(&chain),
      rows_(rows),
      length_(chain.length_),
      oldest_page_(chain.oldest_page_),
      reserved_length_(chain.reserved_length_),
      spares_(chain.spares()),
      reopened_(chain.reopened_),
      divisors_(chain.divisors_) {
  if (rows == 0) return;
  const PageTable& table = chain.table_;
  const int64_t end = length_ + rows;
  const Layer& layer = chain.layer();
  const FreedPages before = chain.freed();
  const FreedPages after = layer.FreedBefore(std::max(layer.OldestKept(end, end), oldest_page_));
  const int64_t first_freed = before.Skip(after.first);
  const int64_t unsettled = chain.FirstUnsettledPage();
  const auto hold = [&](int64_t place) {
    held_.push_back({place, table[place], table.Offset(place)});
  };
  for (int64_t place = first_freed; place < std::min(after.end, table.size()); ++place) hold(place);
  for (int64_t place = after.Skip(unsettled); place < table.size(); place = after.Skip(place + 1)) {
    const PageRef page = table[place];
    const bool is_sealed_now = place >= chain.FirstSealable() && place < layer.SealEnd(end);
    const bool is_copied =
        place == length_ / kPageTokens && (page.sealed() || !chain.IsExclusive(pool, page));
    if (is_sealed_now || is_copied) hold(place);
  }
}

void ChainCheckpoint::Hold(PagePool& pool) const noexcept {
  ForEachHeld([&](PageRef page) { pool.Share(chain_->layer().ClassOf(page), page.id()); });
}

void ChainCheckpoint::Release(PagePool& pool) const noexcept {
  ForEachHeld([&](PageRef page) { chain_->Release(pool, page); });
}

// Only an earlier reservation needs pages back: it counted on reusing those that are now held.
void ChainCheckpoint::MakeRoom() const {
  if (reserved_length_ <= length_) return;
  for (int kind = 0; kind < kPageKinds; ++kind)
    chain_->spares_[kind].reserve(spares_[kind] + held_.size() + 1);
}

void ChainCheckpoint::Recycle(PagePool& pool, PageRef page) const noexcept {
  std::vector<uint32_t>& spares = chain_->spares_[page.kind()];
  if (spares.size() < spares.capacity() && chain_->IsExclusive(pool, page))
    return spares.push_back(page.id());
  chain_->Release(pool, page);
}

void ChainCheckpoint::Keep(PagePool& pool) const noexcept {
  ForEachHeld([&](PageRef page) { Recycle(pool, page); });
  chain_->undoable_length_.reset();
  if (chain_->reserved_tokens() == 0) chain_->DropSpares(pool, {});
}

int64_t ChainCheckpoint::PrivateBytes(const PagePool& pool) const {
  const ReopenedPage& reopened = chain_->reopened_;
  PageCounts pages{};
  const auto count = [&](PageRef page, bool in_table) {
    const bool in_chain = in_table || (reopened.given() && reopened.survivors.page == page);
    if (!pool.IsShared(chain_->layer().ClassOf(page), page.id(), in_chain ? 2 : 1))
      ++pages[page.kind()];
  };
  for (const HeldPage& held : held_)
    count(held.page, !chain_->freed().Has(held.place) && chain_->table_[held.place] == held.page);
  if (reopened_.given()) count(reopened_.survivors.page, false);
  return chain_->layer().Bytes(pages);
}

// The held references become the chain's own.
void ChainCheckpoint::Restore(PagePool& pool) const noexcept {
  PageChain& chain = *chain_;
  PageTable& table = chain.table_;
  const int64_t pages = CeilDiv(length_, kPageTokens);
  const FreedPages freed = chain.freed();
  for (int64_t place = freed.Skip(pages); place < table.size(); place = freed.Skip(place + 1))
    Recycle(pool, table[place]);
  for (const HeldPage& held : held_) {
    if (!freed.Has(held.place)) Recycle(pool, table[held.place]);
    table.Set(held.place, held.page);
    table.SetOffset(held.place, held.offset);
  }
  if (chain.reopened_.given()) Recycle(pool, chain.reopened_.survivors.page);
  table.Resize(pages);
  if (!held_.empty()) table.Publish(held_.front().place, held_.back().place + 1);
  chain.length_ = length_;
  chain.oldest_page_ = oldest_page_;
  chain.reserved_length_ = reserved_length_;
  chain.reopened_ = reopened_;
  chain.divisors_ = divisors_;
  chain.undoable_length_.reset();
  chain.DropSpares(pool, spares_);
}

}  // namespace kvs
