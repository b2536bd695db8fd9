// The pages of a sequence's first tokens, as the prefix store keeps them. Calls need the pool's
// lock, and lengths count tokens.
#pragma once

#include <span>
#include <vector>

#include "cache/page_chain.h"

namespace kvs {

class Snapshot {
 public:
  Snapshot() = default;
  // Holds no page references until Keep is called.
  Snapshot(std::span<const PageChain> chains, int64_t length);

  void Keep(PagePool& pool) const noexcept;
  void Truncate(PagePool& pool, int64_t length) noexcept;

  // Replaces its full pages within the first `length` tokens by `other`'s. Sealed pages are
  // replaced only if the divisors are equal; comparing those may wait for a GPU.
  void Deduplicate(PagePool& pool, const Snapshot& other, int64_t length) noexcept;

  // The tokens before its first page that no sequence holds; kInt64Max if sequences hold them all.
  int64_t LengthInUse(const PagePool& pool) const;

  // `chains` are empty, and stay so if it fails.
  Status ShareInto(Backend& backend, PagePool& pool, std::span<PageChain> chains,
                   int64_t length) const;

 private:
  struct Chain {
    // How many of `pages` that many tokens need.
    int64_t PagesAt(int64_t length) const {
      return freed.HeldBefore(CeilDiv(layer->RowsAt(length), kPageTokens));
    }

    const Layer* layer;
    FreedPages freed;
    std::vector<PageRef> pages;  // Those that are held, in order.
    ReopenedPage reopened;
    Divisors divisors;
  };

  std::vector<Chain> chains_;
};

}  // namespace kvs
