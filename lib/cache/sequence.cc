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
  KVS_TRY(CheckNotInStep());
  KVS_ASSIGN(const PageChain* chain, ChainOf(layer));
  KVS_TRY(CheckIndexed(chain->layer(), layer));
  return chain;
}

// After a fork or a publish, pages that the reservation meant to reuse are shared, so take others.
Status Sequence::RenewReservation(PagePool& pool) {
  Reservation renewal(*cache_);
  for (PageChain& chain : chains_) {
    const int64_t tokens = chain.reserved_tokens();
    if (tokens > 0) renewal.Add(chain, chain.SparesToReserve(pool, tokens), tokens);
  }
  KVS_TRY(renewal.Acquire(pool));
  renewal.Keep();
  return OkStatus();
}

Status Sequence::ForkInto(Sequence& fork) {
  KVS_TRY(CheckNotInStep());
  for (size_t stored = 0; stored < chains_.size(); ++stored)
    KVS_TRY(fork.chains_[stored].MakeRoom(cache_->backend(), chains_[stored].length()));
  const Cache::LockedPool pool(*cache_);
  for (size_t stored = 0; stored < chains_.size(); ++stored)
    fork.chains_[stored].Share(*pool, chains_[stored].length(), chains_[stored].Whole());
  fork.names_ = names_;
  return RenewReservation(*pool);
}

StatusOr<int64_t> Sequence::Publish(const Prompt& prompt) {
  KVS_TRY(CheckNotInStep());
  const LayerSet& layers = cache_->layers();
  for (int64_t layer = 0; layer < std::ssize(layers.specs()); ++layer) {
    if (const int64_t tokens = Tokens(layers.StoredIndex(layer)); tokens < prompt.length()) {
      return OutOfRange("token_count is %d, but layer %d has only %d tokens", prompt.length(),
                        layer, tokens);
    }
  }
  const Cache::LockedPool pool(*cache_);
  KVS_ASSIGN(SequenceNames names, names_.With(prompt));
  KVS_ASSIGN(const int64_t hit,
             cache_->prefixes().Publish(*pool, names.Over(prompt.token_ids), chains_,
                                        [&] { return RenewReservation(*pool); }));
  names_ = std::move(names);
  return hit;
}

StatusOr<int64_t> Sequence::ResumeFromPrefix(const Prompt& prompt) {
  KVS_ASSIGN(names_, names_.With(prompt));
  const Cache::LockedPool pool(*cache_);
  return cache_->prefixes().Find(cache_->backend(), *pool, prompt, chains_);
}

SequenceNames Sequence::names() const {
  const Cache::LockedPool pool(*cache_);
  return names_.Within(LongestLength());
}

Status Sequence::Allocate(std::span<const ChainExtent> extents, const Prompt& names) {
  KVS_ASSIGN(names_, names_.With(names));
  Reservation reservation(*cache_);
  std::vector<Divisors> divisors(chains_.size());
  for (size_t stored = 0; stored < chains_.size(); ++stored) {
    const ChainExtent& extent = extents[stored];
    PageCounts pages = extent.pages();
    pages[kSealed] += extent.survivors > 0 ? 1 : 0;
    reservation.Add(chains_[stored], pages, extent.length);
    if (!extent.has_divisors) continue;
    KVS_ASSIGN(divisors[stored],
               Divisors::Allocate(cache_->backend(), chains_[stored].layer().storage));
  }
  const Cache::LockedPool pool(*cache_);
  KVS_TRY(reservation.Acquire(*pool));
  reservation.Keep();
  for (size_t stored = 0; stored < chains_.size(); ++stored)
    chains_[stored].AdoptSpares(extents[stored], std::move(divisors[stored]));
  return OkStatus();
}

int64_t Sequence::LongestLength() const {
  int64_t longest = 0;
  for (const PageChain& chain : chains_) longest = std::max(longest, chain.length());
  return longest;
}

Status Sequence::Truncate(int64_t length) {
  KVS_TRY(CheckNotInStep());
  const int64_t longest = LongestLength();
  if (length < 0 || length > longest) {
    return OutOfRange("length is %d; the sequence can be truncated to 0 to %d tokens", length,
                      longest);
  }
  for (const PageChain& chain : chains_) {
    if (length > 0 && length < chain.LeastLength()) {
      return FailedPrecondition(
          "length is %d, but a window of %d has freed the tokens before %d; raise max_rollback",
          length, chain.layer().window, chain.first_position());
    }
  }
  const Cache::LockedPool pool(*cache_);
  for (PageChain& chain : chains_) chain.Truncate(*pool, chain.layer().RowsAt(length));
  if (length < longest) names_.CutTo(length);
  pool->Trim();
  return OkStatus();
}

}  // namespace kvs
