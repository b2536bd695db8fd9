// An append to one layer of a batch. Until Commit, the sequences read as they did before, and
// destroying it leaves the cache as it was.
#pragma once

#include <span>
#include <vector>

#include "cache/reservation.h"
#include "cache/sequence.h"

namespace kvs {

class Append {
 public:
  // `sequences` are different ones of `cache`, and `rows` has a range for each.
  Append(Cache& cache, int stored_layer, std::span<Sequence* const> sequences,
         std::span<const RowRange> rows)
      : cache_(cache),
        layer_(stored_layer),
        sequences_(sequences),
        rows_(rows),
        reservation_(cache) {}

  // Plans it, checks that it fits, and makes room in the tables. It takes its pages now only if
  // that evicts nothing, and otherwise when it writes, so a call that is refused in between evicts
  // nothing.
  Status Prepare();
  // Takes the pages that prepared appends to one cache still lack. It evicts only if all will fit.
  static Status AcquireTogether(std::span<Append* const> appends);
  Status Commit(const Tensor& keys, const Tensor& values, Stream stream);

  // Commit's halves, for a call that appends to two layers or to neither. Only in a layer with a
  // window does Write overwrite tokens that the sequences hold.
  Status Write(const Tensor& keys, const Tensor& values, Stream stream);
  void Finish() noexcept;

  // Finish's halves, for a step, which acquires the pages first and writes between them.
  void Advance() noexcept;
  void Settle() noexcept;

  const AppendPlan& plan(size_t index) const { return plans_[index]; }
  std::span<const PageWrite> writes() const { return writes_; }
  std::span<const DivisorFit> fits() const { return fits_; }

 private:
  PageChain& Chain(size_t index) const { return sequences_[index]->chains()[layer_]; }
  Status Acquire(PagePool& pool);

  Cache& cache_;
  int layer_;
  std::span<Sequence* const> sequences_;
  std::span<const RowRange> rows_;
  absl::InlinedVector<AppendPlan, 1> plans_;
  PageWrites writes_;
  std::vector<DivisorFit> fits_;
  Reservation reservation_;
  bool acquired_ = false;
};

}  // namespace kvs
