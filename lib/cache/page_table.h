// A sequence's pages in one layer: on the host, and mirrored on a device that cannot read the host.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "backend/backend.h"

namespace kvs {

// Entries before a sliding window are stale, and are never read or copied.
class PageTable {
 public:
  int64_t size() const { return size_; }
  PageRef operator[](int64_t index) const { return index < size_ ? data()[index] : PageRef(); }
  std::span<const PageRef> From(int64_t first) const { return {data() + first, data() + size_}; }
  const PageRef* device_data() const {
    return mirror_ == nullptr ? data() : reinterpret_cast<const PageRef*>(mirror_->data());
  }

  // Makes room, so that changes up to that size cannot fail. It keeps the entries from `first` on.
  Status Reserve(Backend& backend, int64_t first, int64_t pages);

  void Resize(int64_t pages) noexcept { size_ = pages; }
  void Set(int64_t index, PageRef page) noexcept { data()[index] = page; }
  // Uploads the entries from `first` on to the device's mirror.
  void Publish(int64_t first) noexcept;

 private:
  PageRef* data() const { return reinterpret_cast<PageRef*>(bytes_.get()); }

  std::unique_ptr<std::byte[]> bytes_;
  std::unique_ptr<DeviceBuffer> mirror_;
  int64_t size_ = 0;
  int64_t capacity_ = 0;
};

}  // namespace kvs
