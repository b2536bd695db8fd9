// The pages of one request, in every layer.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cache/cache.h"
#include "cache/checkpoint.h"
#include "cache/page_chain.h"
#include "cache/sequence_names.h"

namespace kvs {

class Sequence {
 public:
  explicit Sequence(std::shared_ptr<Cache> cache);
  Sequence(const Sequence&) = delete;
  Sequence& operator=(const Sequence&) = delete;
  ~Sequence();

  Cache& cache() const { return *cache_; }
  const std::shared_ptr<Cache>& shared_cache() const { return cache_; }
  // In the order of Cache::stored_layers.
  std::span<PageChain> chains() { return chains_; }
  std::span<const PageChain> chains() const { return chains_; }

  // The chain that holds the model's `layer`.
  StatusOr<const PageChain*> ChainOf(int64_t layer) const;
  // The same, if that layer has an index.
  StatusOr<const PageChain*> IndexedChainOf(int64_t layer) const;

  // The tokens appended to a stored layer. An entry layer's chain counts entries instead.
  int64_t Tokens(size_t stored) const {
    return chains_[stored + (chains_[stored].layer().has_state() ? 1 : 0)].length();
  }
  // The rows that `tokens` more tokens would add to a stored layer.
  int64_t RowsToAdd(size_t stored, int64_t tokens) const {
    const PageChain& chain = chains_[stored];
    return chain.layer().RowsAt(SaturatingAdd(Tokens(stored), tokens)) - chain.length();
  }

  // During a step, the length and the tables cover tokens that are not yet written.
  void set_in_step(bool in_step) { in_step_ = in_step; }
  Status CheckNotInStep() const {
    return in_step_ ? FailedPrecondition("a sequence is in a step; call kvs_step_finish first")
                    : OkStatus();
  }

  // An undoable batch lasts from BeginUndoable to Keep or Undo. Meanwhile the sequence may be read
  // and appended to, but its pages may not be shared or cut.
  bool undoable() const { return !checkpoint_.chains.empty(); }
  Status CheckNotUndoable() const;  // Nor in a step.
  Checkpoint CheckpointFor(const PagePool& pool, int64_t tokens);
  // `checkpoint` holds its pages, and has made room.
  void BeginUndoable(Checkpoint checkpoint) noexcept;
  void Keep(PagePool& pool) noexcept;
  void Undo(PagePool& pool) noexcept;

  // `fork` must be an empty sequence of the same cache.
  Status ForkInto(Sequence& fork);
  int64_t LongestLength() const;  // Of its layers.
  int64_t PrivateBytes() const;
  Status Truncate(int64_t length);
  // Returns the tokens that it dropped. kvsift/sequence.h gives the contract.
  StatusOr<int64_t> Shift(int64_t keep, int64_t drop);
  // How many first tokens no shift has moved; kInt64Max if there was none.
  int64_t TokensInPlace() const;

  // Each returns the length of the prompt's hit in the prefix store.
  StatusOr<int64_t> Publish(const Prompt& prompt);
  StatusOr<int64_t> ResumeFromPrefix(const Prompt& prompt);  // The sequence must be empty.

  SequenceNames names() const;  // As a file keeps them.

  // For a load: gives an empty sequence its names and pages. The caller fills the new ones.
  Status Allocate(std::span<const LoadedChain> loaded, const Prompt& names);

  // Once its pages are shared, its reservation cannot reuse them, so this takes others.
  Status RenewReservation(PagePool& pool);

 private:
  Status CheckShift(int64_t keep, int64_t drop) const;

  std::shared_ptr<Cache> cache_;
  std::vector<PageChain> chains_;
  SequenceNames names_;  // Under the pool's lock, since concurrent readers may publish.
  Checkpoint checkpoint_;
  bool in_step_ = false;
};

}  // namespace kvs
