// The pages of one request, in every layer.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cache/cache.h"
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

  // The tokens that a stored layer has been given, which for an entry layer is not its length.
  int64_t Tokens(size_t stored) const {
    return chains_[stored + (chains_[stored].layer().has_state() ? 1 : 0)].length();
  }
  // The rows that `tokens` more would add to it.
  int64_t RowsToAdd(size_t stored, int64_t tokens) const {
    const PageChain& chain = chains_[stored];
    return chain.layer().RowsAt(SaturatingAdd(Tokens(stored), tokens)) - chain.length();
  }

  // In a step, its length and table are ahead of its pages.
  void set_in_step(bool in_step) { in_step_ = in_step; }
  Status CheckNotInStep() const {
    return in_step_ ? FailedPrecondition("a sequence is in a step; call kvs_step_finish first")
                    : OkStatus();
  }

  // `fork` is new and of the same cache.
  Status ForkInto(Sequence& fork);
  Status Truncate(int64_t length);

  // Each returns the length of the prompt's hit in the prefix store.
  StatusOr<int64_t> Publish(const Prompt& prompt);
  StatusOr<int64_t> ResumeFromPrefix(const Prompt& prompt);  // It is empty.

  SequenceNames names() const;

  // Gives an empty sequence names, and pages of its own whose contents the caller then writes.
  Status Allocate(std::span<const ChainExtent> extents, const Prompt& names);

 private:
  Status RenewReservation(PagePool& pool);

  std::shared_ptr<Cache> cache_;
  std::vector<PageChain> chains_;
  SequenceNames names_;  // Needs the pool's lock, since publishing only counts as a read.
  bool in_step_ = false;
};

}  // namespace kvs
