#include "cache/page_table.h"

#include <algorithm>

namespace kvs {
namespace {

constexpr int64_t kEntryBytes = sizeof(PageRef);
static_assert(kEntryBytes == sizeof(int32_t));

}  // namespace

Status PageTable::Reserve(Backend& backend, FreedPages freed, int64_t pages, bool with_offsets) {
  if (pages <= capacity_ && (has_offsets_ || !with_offsets)) return OkStatus();
  PageTable grown;
  grown.size_ = size_;
  grown.capacity_ = std::max(pages, capacity_ + capacity_ / 4 + (capacity_ > 0 ? 4 : 0));
  grown.has_offsets_ = has_offsets_ || with_offsets;
  const int64_t bytes = grown.capacity_ * kEntryBytes * (grown.has_offsets_ ? 2 : 1);
  grown.bytes_ = std::make_unique_for_overwrite<uint8_t[]>(bytes);
  if (!backend.reads_host_memory()) {
    KVS_ASSIGN(grown.mirror_, backend.Allocate(bytes));
  }
  for (int64_t at = freed.Skip(0); at < size_; at = freed.Skip(at + 1)) {
    grown.Set(at, data()[at]);
    grown.SetOffset(at, Offset(at));
  }
  *this = std::move(grown);
  PublishHeld(freed);
  return OkStatus();
}

void PageTable::Publish(int64_t first, int64_t end) noexcept {
  const int64_t bytes = (std::min(end, size_) - first) * kEntryBytes;
  if (mirror_ == nullptr || bytes <= 0) return;
  mirror_->Upload(first * kEntryBytes, data() + first, bytes);
  if (has_offsets_) mirror_->Upload((capacity_ + first) * kEntryBytes, offsets() + first, bytes);
}

}  // namespace kvs
