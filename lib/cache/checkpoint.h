// Where a chain was when an undoable batch began. Calls need the pool's lock.
//
// It takes a reference to each page that the batch's rows may replace or free. Appends then see
// those as shared, so they neither reuse them nor count on doing so. The last page needs none if
// it is only written in place, since that touches no slot below the old length.
#pragma once

#include "cache/page_chain.h"

namespace kvs {

class ChainCheckpoint {
 public:
  // For appending up to `rows`, in any chunks. It changes nothing.
  ChainCheckpoint(PageChain& chain, const PagePool& pool, int64_t rows);

  // See Checkpoint.
  void Hold(PagePool& pool) const noexcept;
  void Release(PagePool& pool) const noexcept;
  void MakeRoom() const;
  void Begin() const noexcept { chain_->undoable_length_ = length_ + rows_; }
  void Keep(PagePool& pool) const noexcept;
  void Restore(PagePool& pool) const noexcept;
  // Of the held pages that only this sequence has. The chain takes them all as shared.
  int64_t PrivateBytes(const PagePool& pool) const;

 private:
  struct HeldPage {
    int64_t place;  // In the table.
    PageRef page;
    int32_t offset;
  };

  template <class Visit>
  void ForEachHeld(Visit visit) const {
    for (const HeldPage& held : held_) visit(held.page);
    if (reopened_.given()) visit(reopened_.survivors.page);
  }
  // Drops a reference. If it was the last, the page becomes a spare while there is room.
  void Recycle(PagePool& pool, PageRef page) const noexcept;

  PageChain* chain_;
  int64_t rows_;
  int64_t length_;
  int64_t oldest_page_;
  int64_t reserved_length_;
  PageCounts spares_;
  ReopenedPage reopened_;
  Divisors divisors_;
  absl::InlinedVector<HeldPage, 3> held_;  // By rising place.
};

// The same for all of a sequence's chains.
struct Checkpoint {
  void Hold(PagePool& pool) const noexcept {
    for (const ChainCheckpoint& chain : chains) chain.Hold(pool);
  }
  // Reverses Hold, if the batch does not begin after all.
  void Release(PagePool& pool) const noexcept {
    for (const ChainCheckpoint& chain : chains) chain.Release(pool);
  }
  // Makes room in the lists of spares, so that ending the batch needs no memory.
  void MakeRoom() const {
    for (const ChainCheckpoint& chain : chains) chain.MakeRoom();
  }

  std::vector<ChainCheckpoint> chains;
};

}  // namespace kvs
