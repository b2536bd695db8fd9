#include "cache/page_table.h"

namespace kvs {
namespace {

constexpr int64_t kEntryBytes = sizeof(PageRef);

}  // namespace

Status PageTable::Reserve(Backend& backend, int64_t pages) {
  if (pages <= capacity_) return OkStatus();
  const int64_t capacity = std::max(pages, capacity_ + capacity_ / 4 + (capacity_ > 0 ? 4 : 0));
  pages_.reserve(capacity);
  KVS_ASSIGN(mirror_, backend.Allocate(capacity * kEntryBytes));
  capacity_ = capacity;
  Publish(0);
  return OkStatus();
}

Status PageTable::CopyFrom(Backend& backend, const PageTable& other) {
  KVS_TRY(Reserve(backend, other.size()));
  pages_.assign(other.pages_.begin(), other.pages_.end());
  Publish(0);
  return OkStatus();
}

void PageTable::Publish(int64_t first) noexcept {
  if (first < size())
    mirror_->Upload(first * kEntryBytes, &pages_[first], (size() - first) * kEntryBytes);
}

}  // namespace kvs
