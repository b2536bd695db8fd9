#include "cache/page_pool.h"

#include <algorithm>
#include <functional>

#include "absl/cleanup/cleanup.h"

namespace kvs {
namespace {

// Enough that a decoding batch reuses its unsealed pages without a system call.
constexpr int64_t kMostIdleBytes = int64_t{4} << 20;
constexpr int64_t kIdleShareOfUse = 64;

// Calls visit(lowest id, count) for each run of descending, adjacent ids, until it returns false.
template <class Visit>
void ForEachRun(std::span<const uint32_t> ids, Visit visit) {
  for (size_t begin = 0, end = 0; begin < ids.size(); begin = end) {
    for (end = begin + 1; end < ids.size() && ids[end] + 1 == ids[end - 1];) ++end;
    if (!visit(int64_t{ids[end - 1]}, static_cast<int64_t>(end - begin))) return;
  }
}

template <class T>
void GrowCapacity(std::vector<T>& items, size_t size) {
  if (size > items.capacity()) items.reserve(std::max(size, 2 * items.capacity()));
}

}  // namespace

int PagePool::ClassFor(int64_t page_bytes, bool sealed, int64_t share) {
  auto found = std::ranges::find_if(classes_, [&](const SizeClass& sizes) {
    return sizes.page_bytes == page_bytes && sizes.sealed == sealed;
  });
  if (found == classes_.end()) found = classes_.emplace(found);
  found->page_bytes = page_bytes;
  found->sealed = sealed;
  found->share += share;
  return static_cast<int>(found - classes_.begin());
}

Status PagePool::Allocate(Backend& backend) {
  if (!backend.commits_on_demand()) {
    KVS_ASSIGN(const std::shared_ptr<AddressRange> whole, backend.ReserveAddresses(budget_));
    for (SizeClass& sizes : classes_) sizes.range = whole;
    block_.emplace(classes_, budget_);
    return OkStatus();
  }
  for (SizeClass& sizes : classes_) {
    const int64_t pages = std::clamp<int64_t>(budget_ / sizes.page_bytes, 1, PageRef::kMaxPages);
    KVS_ASSIGN(sizes.range, backend.ReservePages(sizes.page_bytes, pages));
  }
  return OkStatus();
}

int64_t PagePool::PagesUsed(bool sealed) const {
  int64_t pages = 0;
  for (const SizeClass& sizes : classes_) {
    if (sizes.sealed == sealed) pages += sizes.owned - std::ssize(sizes.free);
  }
  return pages;
}

Status PagePool::CheckRoom(int64_t bytes) const {
  if (bytes <= bytes_free()) return OkStatus();
  return Exhausted(
      "the cache's budget is exhausted: the call needs %d more bytes, and %d of %d are free%s; "
      "close sequences, or raise max_tokens or budget_bytes",
      bytes, bytes_free() + evictable_, budget_, evictable_ > 0 ? " or evictable" : "");
}

Status PagePool::NoPlaces() const {
  return Exhausted(
      "the cache's budget is exhausted: %d of %d bytes are free or evictable, but on this device "
      "they lie in gaps too small for the call's pages; close sequences, or raise max_tokens, "
      "max_sequences or budget_bytes",
      bytes_free() + evictable_, budget_);
}

Status PagePool::Take(int size_class, int64_t count, std::vector<uint32_t>& ids) {
  if (count == 0) return OkStatus();
  SizeClass& sizes = classes_[size_class];
  const int64_t bytes = sizes.page_bytes;
  KVS_TRY(CheckRoom(SaturatingMul(count, bytes)));
  const size_t remaining = sizes.free.size() - std::min<size_t>(count, sizes.free.size());
  const int64_t first_new = std::ssize(sizes.references);
  const int64_t new_count = count - static_cast<int64_t>(sizes.free.size() - remaining);
  if (first_new + new_count > PageRef::kMaxPages)
    return Exhausted("a cache holds at most %d pages of one size", PageRef::kMaxPages);
  GrowCapacity(ids, ids.size() + count);
  GrowCapacity(sizes.references, first_new + new_count);
  GrowCapacity(sizes.free, first_new + new_count);  // So that Release never allocates.

  const size_t still_decommitted = std::min(sizes.decommitted, remaining);
  const auto for_each_run_without_memory = [&](auto visit) {
    if (new_count > 0 && !visit(first_new, new_count)) return;
    ForEachRun(
        std::span(sizes.free).subspan(still_decommitted, sizes.decommitted - still_decommitted),
        visit);
  };
  // If the system runs out of memory part-way, give back what this call committed.
  absl::Cleanup undo = [&] {
    for_each_run_without_memory([&](int64_t first, int64_t pages) {
      sizes.range->Decommit(first * bytes, pages * bytes);
      return true;
    });
  };
  Status status;
  for_each_run_without_memory([&](int64_t first, int64_t pages) {
    status = sizes.range->Commit(first * bytes, pages * bytes);
    return status.ok();
  });
  KVS_TRY(status);
  std::move(undo).Cancel();

  // Callers take from the back of `ids`, so they get rising addresses.
  sizes.references.resize(first_new + new_count);
  for (int64_t id = first_new + new_count - 1; id >= first_new; --id)
    ids.push_back(static_cast<uint32_t>(id));
  ids.insert(ids.end(), sizes.free.begin() + static_cast<int64_t>(remaining), sizes.free.end());
  for (const uint32_t id : std::span(ids).last(count)) sizes.references[id].held = 1;
  idle_bytes_ -=
      static_cast<int64_t>(sizes.free.size() - std::max(remaining, sizes.decommitted)) * bytes;
  sizes.free.resize(remaining);
  sizes.decommitted = still_decommitted;
  sizes.owned += new_count;
  sizes.share = std::max(sizes.share, sizes.owned - std::ssize(sizes.free) - sizes.evictable);
  used_ += count * bytes;
  return OkStatus();
}

void PagePool::Release(int size_class, uint32_t id) noexcept {
  SizeClass& sizes = classes_[size_class];
  sizes.range->NoteRelease();
  --sizes.references[id].held;
  if (!IsShared(size_class, id)) sizes.references[id].digest = 0;
  if (sizes.references[id].held > 0) return;
  if (sizes.references[id].kept == 0) return Free(sizes, id);
  CountEvictable(sizes, 1);
}

void PagePool::Forget(int size_class, uint32_t id) noexcept {
  SizeClass& sizes = classes_[size_class];
  if (--sizes.references[id].kept > 0) return;
  kept_ -= sizes.page_bytes;
  if (!IsShared(size_class, id)) sizes.references[id].digest = 0;
  if (sizes.references[id].held > 0) return;
  CountEvictable(sizes, -1);
  Free(sizes, id);
}

void PagePool::Free(SizeClass& sizes, uint32_t id) noexcept {
  sizes.free.push_back(id);
  used_ -= sizes.page_bytes;
  idle_bytes_ += sizes.page_bytes;
}

void PagePool::Trim() noexcept {
  if (shares_block() || idle_bytes_ <= kMostIdleBytes + used_ / kIdleShareOfUse) return;
  for (SizeClass& sizes : classes_) {
    if (sizes.decommitted == sizes.free.size()) continue;
    const auto idle = sizes.free.begin() + static_cast<int64_t>(sizes.decommitted);
    std::sort(idle, sizes.free.end(), std::greater());
    std::inplace_merge(sizes.free.begin(), idle, sizes.free.end(), std::greater());
    // Decommit whole runs: a page smaller than a system page frees nothing on its own.
    ForEachRun(sizes.free, [&](int64_t first, int64_t pages) {
      sizes.range->Decommit(first * sizes.page_bytes, pages * sizes.page_bytes);
      return true;
    });
    sizes.decommitted = sizes.free.size();
  }
  idle_bytes_ = 0;
}

}  // namespace kvs
