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
  // `sequences` are distinct and belong to `cache`. `rows[i]` is sequence i's input rows.
  Append(Cache& cache, int stored_layer, std::span<Sequence* const> sequences,
         std::span<const RowRange> rows)
      : cache_(cache),
        layer_(stored_layer),
        sequences_(sequences),
        rows_(rows),
        reservation_(cache) {}

  // Plans the append, checks that it fits, and grows the page tables. Pages that need an eviction
  // are taken only by Write, so a call that is refused in between evicts nothing.
  Status Prepare();
  // Takes the pages that these prepared appends still lack. It evicts only if all of them will fit.
  static Status AcquireTogether(std::span<Append* const> appends);
  Status Commit(const Tensor& keys, const Tensor& values, Stream stream);

  // Commit is Write, then Finish; split so that a call can append to two layers atomically. Write
  // leaves the sequences' tokens intact, except that it may reuse pages that leave a window.
  Status Write(const Tensor& keys, const Tensor& values, Stream stream);
  void Finish() noexcept;

  // Finish is Advance, then Settle (see PageChain). A step queues its writes between the two.
  void Advance() noexcept;
  void Settle() noexcept;
  // After Advance, leaves out the writes of a sequence that will be undone. If the input then loses
  // its rows, later sequences' rows move down; such a layer fits no divisors.
  void Omit(size_t index, int64_t removed_rows) noexcept;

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
