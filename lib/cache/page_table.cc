#include "cache/page_table.h"

#include <algorithm>

namespace kvs {
namespace {

constexpr int64_t kEntryBytes = sizeof(PageRef);

}  // namespace

Status PageTable::Reserve(Backend& backend, int64_t first, int64_t pages) {
  if (pages <= capacity_) return OkStatus();
  const int64_t capacity = std::max(pages, capacity_ + capacity_ / 4 + (capacity_ > 0 ? 4 : 0));
  auto bytes = std::make_unique_for_overwrite<std::byte[]>(capacity * kEntryBytes);
  if (!backend.reads_host_memory()) {
    KVS_ASSIGN(mirror_, backend.Allocate(capacity * kEntryBytes));
  }
  std::ranges::copy(From(first), reinterpret_cast<PageRef*>(bytes.get()) + first);
  bytes_ = std::move(bytes);
  capacity_ = capacity;
  Publish(first);
  return OkStatus();
}

void PageTable::Publish(int64_t first) noexcept {
  if (mirror_ != nullptr && first < size_)
    mirror_->Upload(first * kEntryBytes, data() + first, (size_ - first) * kEntryBytes);
}

}  // namespace kvs
