// A sequence's pages in one layer: on the host, and mirrored on a device that cannot read the host.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "backend/backend.h"
#include "cache/layer.h"

namespace kvs {

// Entries that a window has freed are stale, and are never read. A table that has been shifted also
// has a position offset for each entry; see TableMarks.
class PageTable {
 public:
  int64_t size() const { return size_; }
  PageRef operator[](int64_t index) const { return index < size_ ? data()[index] : PageRef(); }
  std::span<const PageRef> From(int64_t first) const { return {data() + first, data() + size_}; }
  const PageRef* device_data() const { return reinterpret_cast<const PageRef*>(device_bytes()); }

  int32_t Offset(int64_t index) const { return has_offsets_ ? offsets()[index] : 0; }
  const int32_t* device_offsets() const {
    return reinterpret_cast<const int32_t*>(device_bytes()) + capacity_;
  }

  // For a request that has this table's device pointers.
  MirroredRequest Mirror(const AttentionRequest& request) const {
    return {&request, data(), {.offsets = request.marks.offsets != nullptr ? offsets() : nullptr}};
  }

  // Makes room, so that changes up to that size cannot fail. Once it has offsets, it keeps them.
  Status Reserve(Backend& backend, FreedPages freed, int64_t pages, bool with_offsets);

  void Resize(int64_t pages) noexcept { size_ = pages; }
  void Set(int64_t index, PageRef page) noexcept { data()[index] = page; }
  // Without room for offsets, it must be 0.
  void SetOffset(int64_t index, int32_t offset) noexcept {
    if (has_offsets_) offsets()[index] = offset;
  }
  // These upload entries to the device's mirror: those in [first, end), or all that are held.
  void Publish(int64_t first, int64_t end = kInt64Max) noexcept;
  void PublishHeld(FreedPages freed) noexcept {
    Publish(0, freed.first);
    Publish(freed.end);
  }

 private:
  PageRef* data() const { return reinterpret_cast<PageRef*>(bytes_.get()); }
  int32_t* offsets() const { return reinterpret_cast<int32_t*>(bytes_.get()) + capacity_; }
  const uint8_t* device_bytes() const {
    return mirror_ == nullptr ? bytes_.get() : mirror_->data();
  }

  std::unique_ptr<uint8_t[]> bytes_;  // [capacity] pages, then as many offsets if it has them.
  std::unique_ptr<DeviceBuffer> mirror_;
  int64_t size_ = 0;
  int64_t capacity_ = 0;
  bool has_offsets_ = false;
};

}  // namespace kvs
