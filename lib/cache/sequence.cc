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
  Keep(*pool);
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

Status Sequence::CheckNotUndoable() const {
  KVS_TRY(CheckNotInStep());
  if (!undoable()) return OkStatus();
  return FailedPrecondition(
      "a sequence is in an undoable batch; call kvs_batch_finish or kvs_batch_undo first");
}

Checkpoint Sequence::CheckpointFor(const PagePool& pool, int64_t tokens) {
  Checkpoint checkpoint;
  checkpoint.chains.reserve(chains_.size());
  for (size_t stored = 0; stored < chains_.size(); ++stored)
    checkpoint.chains.emplace_back(chains_[stored], pool, RowsToAdd(stored, tokens));
  return checkpoint;
}

void Sequence::BeginUndoable(Checkpoint checkpoint) noexcept {
  checkpoint_ = std::move(checkpoint);
  for (const ChainCheckpoint& chain : checkpoint_.chains) chain.Begin();
}

void Sequence::Keep(PagePool& pool) noexcept {
  for (const ChainCheckpoint& chain : checkpoint_.chains) chain.Keep(pool);
  checkpoint_ = {};
  pool.Trim();
}

void Sequence::Undo(PagePool& pool) noexcept {
  for (const ChainCheckpoint& chain : checkpoint_.chains) chain.Restore(pool);
  checkpoint_ = {};
  pool.Trim();
}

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
  KVS_TRY(CheckNotUndoable());
  for (size_t stored = 0; stored < chains_.size(); ++stored) {
    const PageChain& chain = chains_[stored];
    KVS_TRY(
        fork.chains_[stored].MakeRoom(cache_->backend(), chain.length(), chain.last_offset() != 0));
  }
  const Cache::LockedPool pool(*cache_);
  for (size_t stored = 0; stored < chains_.size(); ++stored)
    fork.chains_[stored].Fork(*pool, chains_[stored]);
  fork.names_ = names_;
  return RenewReservation(*pool);
}

StatusOr<int64_t> Sequence::Publish(const Prompt& prompt) {
  KVS_TRY(CheckNotUndoable());
  const LayerSet& layers = cache_->layers();
  for (int64_t layer = 0; layer < std::ssize(layers.specs()); ++layer) {
    if (const int64_t tokens = Tokens(layers.StoredIndex(layer)); tokens < prompt.length()) {
      return OutOfRange("token_count is %d, but layer %d has only %d tokens", prompt.length(),
                        layer, tokens);
    }
  }
  const Cache::LockedPool pool(*cache_);
  KVS_ASSIGN(SequenceNames names, names_.With(prompt));
  const auto in_place = prompt.token_ids.first(std::min(prompt.length(), TokensInPlace()));
  KVS_ASSIGN(const int64_t hit,
             cache_->prefixes().Publish(*pool, names.Over(in_place), chains_,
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

Status Sequence::Allocate(std::span<const LoadedChain> loaded, const Prompt& names) {
  KVS_ASSIGN(names_, names_.With(names));
  Reservation reservation(*cache_);
  std::vector<Divisors> divisors(chains_.size());
  for (size_t stored = 0; stored < chains_.size(); ++stored) {
    const ChainExtent& extent = loaded[stored].extent;
    reservation.Add(chains_[stored], loaded[stored].NewPages(), extent.length);
    if (!extent.runs.empty())
      KVS_TRY(chains_[stored].MakeRoom(cache_->backend(), extent.length, true));
    if (!extent.has_divisors) continue;
    divisors[stored] = loaded[stored].divisors;
    if (divisors[stored].given()) continue;
    KVS_ASSIGN(divisors[stored],
               Divisors::Allocate(cache_->backend(), chains_[stored].layer().storage));
  }
  const Cache::LockedPool pool(*cache_);
  KVS_TRY(reservation.Acquire(*pool));
  reservation.Keep();
  for (size_t stored = 0; stored < chains_.size(); ++stored)
    chains_[stored].AdoptSpares(*pool, loaded[stored], std::move(divisors[stored]));
  names_.CutTo(TokensInPlace());
  return OkStatus();
}

int64_t Sequence::PrivateBytes() const {
  const Cache::LockedPool pool(*cache_);
  int64_t bytes = 0;
  for (const PageChain& chain : chains_) bytes += chain.PrivateBytes(*pool);
  for (const ChainCheckpoint& chain : checkpoint_.chains) bytes += chain.PrivateBytes(*pool);
  return bytes;
}

int64_t Sequence::LongestLength() const {
  int64_t longest = 0;
  for (const PageChain& chain : chains_) longest = std::max(longest, chain.length());
  return longest;
}

Status Sequence::Truncate(int64_t length) {
  KVS_TRY(CheckNotUndoable());
  const int64_t longest = LongestLength();
  if (length < 0 || length > longest) {
    return OutOfRange("length is %d; the sequence can be truncated to 0 to %d tokens", length,
                      longest);
  }
  for (const PageChain& chain : chains_) {
    if (!chain.CanCutTo(length)) {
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

int64_t Sequence::TokensInPlace() const {
  int64_t tokens = kInt64Max;
  for (const PageChain& chain : chains_) tokens = std::min(tokens, chain.shifts().in_place);
  return tokens;
}

// Both are whole pages of tokens.
Status Sequence::CheckShift(int64_t keep, int64_t drop) const {
  const LayerSet& layers = cache_->layers();
  for (int64_t number = 0; number < std::ssize(layers.specs()); ++number) {
    const PageChain& chain = chains_[layers.StoredIndex(number)];
    const Layer& layer = chain.layer();
    if (layer.holds_entries())
      return FailedPrecondition("layer %d holds entries, which cannot be shifted", number);
    if (keep + drop > chain.length()) {
      return OutOfRange(
          "keep is %d and drop is %d in whole pages, which is past the end: layer %d has %d tokens",
          keep, drop, number, chain.length());
    }
    if (keep < layer.keep_first) {
      return Invalid("keep is %d in whole pages; it must cover layer %d's keep_first = %d", keep,
                     number, layer.keep_first);
    }
    if (drop - chain.last_offset() > kMaxTokens) {
      return OutOfRange("drop is %d after %d dropped before; a sequence drops at most %d in all",
                        drop, -chain.last_offset(), kMaxTokens);
    }
  }
  return OkStatus();
}

StatusOr<int64_t> Sequence::Shift(int64_t keep, int64_t drop) {
  KVS_TRY(CheckNotUndoable());
  KVS_TRY(CheckRange("keep", keep, 0, kMaxTokens));
  KVS_TRY(CheckRange("drop", drop, 0, kMaxTokens));
  keep = RoundUp(keep, kPageTokens);
  drop = RoundUp(drop, kPageTokens);
  KVS_TRY(CheckShift(keep, drop));
  if (drop == 0) return 0;
  for (PageChain& chain : chains_)
    KVS_TRY(chain.MakeRoom(cache_->backend(), chain.length(), chain.layer().storage.rope.given()));
  const Cache::LockedPool pool(*cache_);
  for (PageChain& chain : chains_) chain.Shift(*pool, {keep / kPageTokens, drop / kPageTokens});
  names_.CutTo(keep);
  pool->Trim();
  return drop;
}

}  // namespace kvs
