// Reference-counted pages of several sizes, under one byte budget. Not thread-safe.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "backend/backend.h"

namespace kvs {

class PagePool {
 public:
  explicit PagePool(int64_t budget) : budget_(budget) {}

  // Returns the size class for such pages, and makes it if it is new. Each class can grow to the
  // whole budget, so any mix of sizes fits and no page ever moves.
  StatusOr<int> ClassFor(Backend& backend, int64_t page_bytes, bool sealed);
  const AddressRange& range(int size_class) const { return *classes_[size_class].range; }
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

  // Appends `count` pages, each with one reference, to `ids`; or fails and takes none.
  Status Take(int size_class, int64_t count, std::vector<uint32_t>& ids);

  bool IsShared(int size_class, uint32_t id) const {
    const References& references = classes_[size_class].references[id];
    return references.held > 1 || references.kept > 0;
  }
  bool IsEvictable(int size_class, uint32_t id) const {
    return classes_[size_class].references[id].held == 0;
  }

  // Add and drop a sequence's reference (`held`).
  void Share(int size_class, uint32_t id) noexcept {
    SizeClass& sizes = classes_[size_class];
    if (sizes.references[id].held++ == 0) evictable_ -= sizes.page_bytes;
  }
  void Release(int size_class, uint32_t id) noexcept;

  // Add and drop the prefix store's reference (`kept`). A page that is only kept can be evicted.
  void Keep(int size_class, uint32_t id) noexcept {
    SizeClass& sizes = classes_[size_class];
    if (sizes.references[id].kept++ == 0) kept_ += sizes.page_bytes;
  }
  void Forget(int size_class, uint32_t id) noexcept;

  // Gives the memory of free pages back to the device, once there are more than a few.
  void Trim() noexcept;

 private:
  struct References {
    uint32_t held = 0;
    uint32_t kept = 0;
  };

  struct SizeClass {
    int64_t page_bytes;
    bool sealed;
    std::unique_ptr<AddressRange> range;
    std::vector<References> references;  // Of every page ever taken.
    // Free ids, taken from the back. The first `decommitted` have no memory, and are descending.
    std::vector<uint32_t> free;
    size_t decommitted = 0;
  };

  void Free(SizeClass& sizes, uint32_t id) noexcept;

  int64_t budget_;
  int64_t used_ = 0;
  int64_t kept_ = 0;
  int64_t evictable_ = 0;   // In pages that are kept but not held.
  int64_t idle_bytes_ = 0;  // In free pages that still have memory.
  std::vector<SizeClass> classes_;
};

}  // namespace kvs
