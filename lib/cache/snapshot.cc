#include "cache/snapshot.h"

#include <algorithm>
#include <optional>
#include <utility>

namespace kvs {

Snapshot::Snapshot(std::span<const PageChain> chains, int64_t length) {
  chains_.reserve(chains.size());
  for (const PageChain& source : chains) {
    const ChainPrefix whole = source.Whole();
    const Layer& layer = source.layer();
    Chain& chain = chains_.emplace_back(Chain{
        &layer, source.freed(), {}, whole.reopened.CutTo(layer.RowsAt(length)), whole.divisors});
    chain.pages.resize(chain.PagesAt(length));
    for (int64_t held = 0; held < std::ssize(chain.pages); ++held)
      chain.pages[held] = source.table()[chain.freed.PageAfter(held)];
  }
}

void Snapshot::Keep(PagePool& pool) const noexcept {
  for (const Chain& chain : chains_) {
    for (const PageRef page : chain.pages) pool.Keep(chain.layer->ClassOf(page), page.id());
    if (const PageRef page = chain.reopened.survivors.page; chain.reopened.given())
      pool.Keep(chain.layer->ClassOf(page), page.id());
  }
}

void Snapshot::Truncate(PagePool& pool, int64_t length) noexcept {
  for (Chain& chain : chains_) {
    for (const int64_t kept = chain.PagesAt(length); std::ssize(chain.pages) > kept;
         chain.pages.pop_back()) {
      pool.Forget(chain.layer->ClassOf(chain.pages.back()), chain.pages.back().id());
    }
    const ReopenedPage before =
        std::exchange(chain.reopened, chain.reopened.CutTo(chain.layer->RowsAt(length)));
    if (const PageRef page = before.survivors.page; before.given() && !chain.reopened.given())
      pool.Forget(chain.layer->ClassOf(page), page.id());
  }
}

void Snapshot::Deduplicate(PagePool& pool, const Snapshot& other, int64_t length) noexcept {
  for (size_t stored = 0; stored < chains_.size(); ++stored) {
    Chain& chain = chains_[stored];
    const Chain& theirs = other.chains_[stored];
    const int64_t end = chain.layer->RowsAt(length) / kPageTokens;
    std::optional<bool> same_divisors;
    const FreedPages either = chain.freed.end > theirs.freed.end ? chain.freed : theirs.freed;
    for (int64_t at = either.Skip(0); at < end; at = either.Skip(at + 1)) {
      PageRef& page = chain.pages[chain.freed.HeldBefore(at)];
      const PageRef same = theirs.pages[theirs.freed.HeldBefore(at)];
      if (page == same || page.sealed() != same.sealed()) continue;
      if (chain.reopened.Is(at) || theirs.reopened.Is(at)) continue;
      if (page.sealed()) {
        if (!same_divisors)
          same_divisors = chain.divisors.Equals(theirs.divisors, chain.layer->storage);
        if (!*same_divisors) continue;
      }
      pool.Keep(chain.layer->ClassOf(same), same.id());
      pool.Forget(chain.layer->ClassOf(page), page.id());
      page = same;
    }
  }
}

int64_t Snapshot::LengthInUse(const PagePool& pool) const {
  int64_t length = kInt64Max;
  for (const Chain& chain : chains_) {
    const auto is_idle = [&](PageRef page) {
      return pool.IsEvictable(chain.layer->ClassOf(page), page.id());
    };
    const auto end_before = [&](int64_t page) {
      length = std::min(length, page * kPageTokens * std::max<int64_t>(chain.layer->ratio, 1));
    };
    if (const auto idle = std::ranges::find_if(chain.pages, is_idle); idle != chain.pages.end())
      end_before(chain.freed.PageAfter(idle - chain.pages.begin()));
    if (chain.reopened.given() && is_idle(chain.reopened.survivors.page))
      end_before(chain.reopened.page);
  }
  return length;
}

Status Snapshot::ShareInto(Backend& backend, PagePool& pool, std::span<PageChain> chains,
                           int64_t length) const {
  for (size_t stored = 0; stored < chains.size(); ++stored)
    KVS_TRY(chains[stored].MakeRoom(backend, chains_[stored].layer->RowsAt(length)));
  for (size_t stored = 0; stored < chains.size(); ++stored) {
    const Chain& chain = chains_[stored];
    const std::span pages(chain.pages);
    const int64_t kept = std::min<int64_t>(chain.freed.first, std::ssize(pages));
    chains[stored].Share(
        pool, chain.layer->RowsAt(length),
        {chain.freed.end, pages.subspan(kept), chain.reopened, chain.divisors, pages.first(kept)});
  }
  return OkStatus();
}

}  // namespace kvs
