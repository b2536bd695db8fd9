// A sequence's pages in one layer, on the host and mirrored on the device.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "backend/backend.h"

namespace kvs {

class PageTable {
 public:
  int64_t size() const { return std::ssize(pages_); }
  PageRef operator[](int64_t index) const { return index < size() ? pages_[index] : PageRef(); }
  const PageRef* device_data() const {
    return mirror_ == nullptr ? nullptr : reinterpret_cast<const PageRef*>(mirror_->data());
  }

  // Makes room, so that changes up to that size cannot fail.
  Status Reserve(Backend& backend, int64_t pages);
  Status CopyFrom(Backend& backend, const PageTable& other);

  void Resize(int64_t pages) noexcept { pages_.resize(pages); }
  void Set(int64_t index, PageRef page) noexcept { pages_[index] = page; }
  // Sends the entries from `first` on to the device.
  void Publish(int64_t first) noexcept;

 private:
  std::vector<PageRef> pages_;
  std::unique_ptr<DeviceBuffer> mirror_;
  int64_t capacity_ = 0;
};

}  // namespace kvs
