#include "cache/sequence.h"

#include "cache/reservation.h"

namespace kvs {

Sequence::Sequence(std::shared_ptr<Cache> cache)
    : cache_(std::move(cache)),
      chains_(cache_->stored_layers().begin(), cache_->stored_layers().end()) {
  ++cache_->live_sequences();
}

Sequence::~Sequence() {
  const Cache::LockedPool pool(*cache_);
  for (PageChain& chain : chains_) chain.Truncate(*pool, 0);
  pool->Trim();
  --cache_->live_sequences();
}

StatusOr<const PageChain*> Sequence::ChainOf(int64_t layer) const {
  KVS_ASSIGN(const int stored, cache_->AnyStoredIndex(layer));
  return &chains_[stored];
}

StatusOr<const PageChain*> Sequence::IndexedChainOf(int64_t layer) const {
  KVS_ASSIGN(const PageChain* chain, ChainOf(layer));
  if (chain->layer().storage.kinds[1].index != nullptr) return chain;
  return Unready("layer %d has no index; a budget or a search needs a cache made with one", layer);
}

Status Sequence::ForkInto(Sequence& fork) {
  for (size_t layer = 0; layer < chains_.size(); ++layer) {
    KVS_TRY(fork.chains_[layer].CopyTable(cache_->backend(), chains_[layer]));
  }
  // Pages that a reservation counted on are about to be shared, so it needs others.
  Reservation renewal(*cache_);
  const Cache::LockedPool pool(*cache_);
  for (size_t layer = 0; layer < chains_.size(); ++layer)
    fork.chains_[layer].Share(*pool, chains_[layer]);
  for (PageChain& chain : chains_) {
    const int64_t tokens = chain.reserved_tokens();
    if (tokens > 0) renewal.Add(chain, chain.SparesToReserve(*pool, tokens), tokens);
  }
  KVS_TRY(renewal.Acquire(*pool));
  renewal.Keep();
  return OkStatus();
}

Status Sequence::Truncate(int64_t length) {
  int64_t longest = 0;
  for (const PageChain& chain : chains_) longest = std::max(longest, chain.length());
  if (length < 0 || length > longest) {
    return OutOfRange("length is %d; the sequence can be truncated to 0 to %d tokens", length,
                      longest);
  }
  for (const PageChain& chain : chains_) {
    const int64_t window = chain.layer().window;
    // The last token stays too, so that the table ends in a page that exists.
    const int64_t oldest_needed = std::min(Mask{true, window}.Begin(length), length - 1);
    if (length > 0 && length < chain.length() && oldest_needed < chain.first_position()) {
      return Unready(
          "length is %d, but a window of %d has freed the tokens before %d; raise max_rollback",
          length, window, chain.first_position());
    }
  }
  const Cache::LockedPool pool(*cache_);
  for (PageChain& chain : chains_) chain.Truncate(*pool, chain.layer().RowsAt(length));
  pool->Trim();
  return OkStatus();
}

}  // namespace kvs
