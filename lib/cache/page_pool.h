// Reference-counted pages of several sizes, under one memory limit. Not thread-safe.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "backend/backend.h"
#include "cache/pool/shared_block.h"

namespace kvs {

class PagePool {
 public:
  explicit PagePool(int64_t budget) : budget_(budget) {}

  // Returns the size class for such pages, and makes it if it is new. max_tokens allows it `share`
  // more pages. The shares of all classes take no more than the capacity.
  int ClassFor(int64_t page_bytes, bool sealed, int64_t share);
  // Follows the last ClassFor. Each class can grow to the whole capacity, and no page ever moves.
  Status Allocate(Backend& backend);
  uint8_t* base(int size_class) const {
    return classes_[size_class].range->data() + classes_[size_class].origin;
  }
  const PageSegments* segments(int size_class) const {
    return classes_[size_class].range->segments();
  }
  int64_t page_bytes(int size_class) const { return classes_[size_class].page_bytes; }

  int64_t budget() const { return budget_; }
  int64_t bytes_used() const { return used_; }
  int64_t bytes_free() const { return budget_ - used_; }
  int64_t bytes_kept() const { return kept_; }
  int64_t bytes_evictable() const { return evictable_; }
  int64_t PagesUsed(bool sealed) const;

  Status CheckRoom(int64_t bytes) const;
  Status CheckRoomAfterEviction(int64_t bytes) const {
    return bytes <= bytes_free() + evictable_ ? OkStatus() : CheckRoom(bytes);
  }

  // Where all classes share one block, pages need places as well as bytes, and Gather must succeed
  // before they are taken. If it does not, an eviction may help, unless CheckPlaces fails.
  bool shares_block() const { return block_.has_value(); }
  ClassCounts NoPages() const { return ClassCounts(classes_.size()); }
  bool Gather(const ClassCounts& pages) { return block_->Gather(pages); }
  Status CheckPlacesAfterEviction(const ClassCounts& pages) const {
    return block_->MayFitAfterEviction(pages) ? OkStatus() : NoPlaces();
  }
  Status NoPlaces() const;
  // Whether taking that many bytes could evict.
  bool MayEvict(int64_t bytes) const {
    return evictable_ > 0 && bytes <= bytes_free() + evictable_ &&
           (bytes > bytes_free() || shares_block());
  }

  // Appends `count` pages, each with one reference, to `ids`; or fails and takes none.
  Status Take(int size_class, int64_t count, std::vector<uint32_t>& ids);

  // Whether it has more than a holder's `own` references.
  bool IsShared(int size_class, uint32_t id, uint32_t own = 1) const {
    const SizeClass::References& references = classes_[size_class].references[id];
    return references.held > own || references.kept > 0;
  }
  bool IsEvictable(int size_class, uint32_t id) const {
    return classes_[size_class].references[id].held == 0;
  }

  // Add and drop a sequence's reference (`held`).
  void Share(int size_class, uint32_t id) noexcept {
    SizeClass& sizes = classes_[size_class];
    if (sizes.references[id].held++ == 0) CountEvictable(sizes, -1);
  }
  void Release(int size_class, uint32_t id) noexcept;

  // Add and drop the prefix store's reference (`kept`). A page that is only kept can be evicted.
  void Keep(int size_class, uint32_t id) noexcept {
    SizeClass& sizes = classes_[size_class];
    if (sizes.references[id].kept++ == 0) kept_ += sizes.page_bytes;
  }
  void Forget(int size_class, uint32_t id) noexcept;

  // A full page's digest, or 0 if none was noted. It lasts while the page is shared, since only
  // then can nobody write to it.
  uint64_t Digest(int size_class, uint32_t id) const {
    return classes_[size_class].references[id].digest;
  }
  void NoteDigest(int size_class, uint32_t id, uint64_t digest) noexcept {
    if (IsShared(size_class, id)) classes_[size_class].references[id].digest = digest;
  }

  // Gives the memory of free pages back to the device, once there are more than a few.
  void Trim() noexcept;

 private:
  void CountEvictable(SizeClass& sizes, int pages) noexcept {
    sizes.evictable += pages;
    evictable_ += pages * sizes.page_bytes;
  }
  void Free(SizeClass& sizes, uint32_t id) noexcept;

  int64_t budget_;
  int64_t used_ = 0;
  int64_t kept_ = 0;
  int64_t evictable_ = 0;   // In pages that are kept but not held.
  int64_t idle_bytes_ = 0;  // In free pages that still have memory.
  std::vector<SizeClass> classes_;
  std::optional<SharedBlock> block_;
};

}  // namespace kvs
