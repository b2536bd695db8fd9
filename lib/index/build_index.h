// Gives an index to sealed pages that were made without one.
#pragma once

#include <span>

#include "cache/page_chain.h"

namespace kvs {

struct UnindexedPage {
  PageRef page;
  int tokens;
};

// Writes a chain's new divisors from the keys that it holds, at Layer::FitTokens.
Status FitHeldDivisors(Backend& backend, const PageChain& chain, Stream stream);

// Encodes the index of some of a chain's sealed pages from their keys as stored, which stay as they
// are. Uncompressed keys get their mean too, and so the bytes that sealing would have given.
Status BuildIndex(Backend& backend, const PageChain& chain, std::span<const UnindexedPage> pages,
                  Stream stream);

}  // namespace kvs
