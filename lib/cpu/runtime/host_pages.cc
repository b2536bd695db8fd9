#include "cpu/runtime/host_pages.h"

#include <algorithm>
#include <vector>

#include "core/arithmetic.h"
#include "core/os/virtual_memory.h"

namespace kvs::cpu {
namespace {

using os::kHugePageBytes;

// Past this size, a huge page that is only partly used wastes about 3% at most.
constexpr int64_t kLargeBytes = 32 * kHugePageBytes;
// Linux allows a process about 65,000 memory areas (vm.max_map_count), so a mapping uses few.
constexpr int64_t kMostRegions = 64;

// Consecutive pages in one run of addresses. It is cut into regions of whole huge pages, each of
// which is closed while it holds no committed page.
class PageMapping {
 public:
  PageMapping(RowRange pages, int64_t page_bytes)
      : pages_(pages),
        page_bytes_(page_bytes),
        bytes_(RoundUp(used_bytes(), used_bytes() < kLargeBytes ? 1 : kHugePageBytes)),
        region_bytes_(RoundUp(CeilDiv(bytes_, kMostRegions), kHugePageBytes)),
        committed_(pages.count),
        regions_(CeilDiv(bytes_, region_bytes_)) {}

  int64_t first() const { return pages_.first; }
  int64_t end() const { return pages_.first + pages_.count; }
  int64_t committed_bytes() const { return committed_bytes_; }

  // These take the pages [begin, end) of the pool, and ignore those of other mappings.
  Status Commit(int64_t begin, int64_t end, bool large_pool, PageSegments& segments) {
    const Span span = Clip(begin, end);
    if (memory_ == nullptr) KVS_TRY(Map(segments));
    for (int64_t index = span.first_region; index < span.end_region; ++index) {
      if (regions_[index].open) continue;
      KVS_TRY(memory_->Open(index * region_bytes_, RegionBytes(index, bytes_)));
      regions_[index].open = true;
      // Pools take their lowest free pages first, so this region fills before another opens.
      AllowHugePages(index, large_pool);
    }
    Mark(span, true);
    for (int64_t index = span.first_region; index < span.end_region; ++index) {
      if (regions_[index].committed_bytes == RegionBytes(index, used_bytes()))
        AllowHugePages(index, true);
    }
    return OkStatus();
  }

  void Decommit(int64_t begin, int64_t end) noexcept {
    if (memory_ == nullptr) return;
    const Span span = Clip(begin, end);
    const bool changed = Mark(span, false);
    if (committed_bytes_ == 0) {
      memory_.reset();
      std::ranges::fill(regions_, Region());
      return;
    }
    for (int64_t index = span.first_region; index < span.end_region; ++index) {
      Region& region = regions_[index];
      if (!region.open) continue;
      const int64_t start = index * region_bytes_;
      if (region.committed_bytes == 0 && memory_->Close(start, RegionBytes(index, bytes_))) {
        region = Region();
        continue;
      }
      if (!changed) continue;
      // Otherwise the kernel would merge the rest into huge pages again, and refill the holes.
      AllowHugePages(index, false);
      const int64_t from = std::max(span.begin * page_bytes_, start);
      memory_->Discard(from, std::min(span.end * page_bytes_, start + region_bytes_) - from);
    }
  }

 private:
  struct Region {
    int64_t committed_bytes = 0;
    bool open = false;
    bool huge = false;
  };

  // Pages counted from the mapping's first, and the regions that they touch.
  struct Span {
    int64_t begin;
    int64_t end;
    int64_t first_region;
    int64_t end_region;
  };

  int64_t used_bytes() const { return pages_.count * page_bytes_; }
  // How much of the mapping's first `bytes` lies in a region.
  int64_t RegionBytes(int64_t index, int64_t bytes) const {
    return std::min(region_bytes_, bytes - index * region_bytes_);
  }

  Span Clip(int64_t begin, int64_t end) const {
    begin = std::max<int64_t>(begin - pages_.first, 0);
    end = std::min(end - pages_.first, pages_.count);
    return {begin, end, begin * page_bytes_ / region_bytes_,
            CeilDiv(end * page_bytes_, region_bytes_)};
  }

  Status Map(PageSegments& segments) {
    KVS_ASSIGN(memory_, os::VirtualMemory::Reserve(bytes_));
    for (int64_t page = 0; page < pages_.count;) {
      const auto id = static_cast<uint32_t>(pages_.first + page);
      segments.Place(id, memory_->data() + page * page_bytes_, page_bytes_);
      page += int64_t{1} << PageSegments::Shift(id);
    }
    return OkStatus();
  }

  // Returns whether any page changed.
  bool Mark(const Span& span, bool committed) {
    const int64_t before = committed_bytes_;
    const int64_t sign = committed ? 1 : -1;
    for (int64_t page = span.begin; page < span.end; ++page) {
      if (committed_[page] == committed) continue;
      committed_[page] = committed;
      committed_bytes_ += sign * page_bytes_;
      for (int64_t at = page * page_bytes_, end = at + page_bytes_; at < end;) {
        const int64_t index = at / region_bytes_;
        const int64_t next = std::min(end, (index + 1) * region_bytes_);
        regions_[index].committed_bytes += sign * (next - at);
        at = next;
      }
    }
    return committed_bytes_ != before;
  }

  void AllowHugePages(int64_t index, bool allowed) {
    if (std::exchange(regions_[index].huge, allowed) != allowed)
      memory_->AllowHugePages(index * region_bytes_, RegionBytes(index, bytes_), allowed);
  }

  RowRange pages_;
  int64_t page_bytes_;
  int64_t bytes_;
  int64_t region_bytes_;
  std::vector<bool> committed_;  // For each page.
  int64_t committed_bytes_ = 0;
  std::vector<Region> regions_;
  std::unique_ptr<os::VirtualMemory> memory_;  // Null once no page is committed.
};

class HostPages final : public AddressRange {
 public:
  HostPages(int64_t page_bytes, int64_t pages) : page_bytes_(page_bytes), most_pages_(pages) {}

  uint8_t* data() const override { return segments_.Page(0, 0); }
  const PageSegments* segments() const override { return &segments_; }

  Status Commit(int64_t offset, int64_t bytes) override {
    const int64_t begin = offset / page_bytes_;
    const int64_t end = (offset + bytes) / page_bytes_;
    while (mappings_.empty() || mappings_.back().end() < end) AddMapping();
    int64_t committed_bytes = bytes;
    for (const PageMapping& mapping : mappings_) committed_bytes += mapping.committed_bytes();
    for (PageMapping& mapping : Holding(begin, end))
      KVS_TRY(mapping.Commit(begin, end, committed_bytes >= kLargeBytes, segments_));
    return OkStatus();
  }

  void Decommit(int64_t offset, int64_t bytes) noexcept override {
    const int64_t begin = offset / page_bytes_;
    const int64_t end = (offset + bytes) / page_bytes_;
    for (PageMapping& mapping : Holding(begin, end)) mapping.Decommit(begin, end);
  }

 private:
  // A small pool doubles, so that few of its bytes miss huge pages. A large one grows by a segment.
  void AddMapping() {
    const int64_t first = mappings_.empty() ? 0 : mappings_.back().end();
    const int64_t bytes = std::clamp(first * page_bytes_, kHugePageBytes, kLargeBytes);
    const auto last = static_cast<uint32_t>(first + CeilDiv(bytes, page_bytes_) - 1);
    const int64_t end = RoundUp(int64_t{last} + 1, int64_t{1} << PageSegments::Shift(last));
    mappings_.emplace_back(RowRange{first, std::min(end, most_pages_) - first}, page_bytes_);
  }

  std::span<PageMapping> Holding(int64_t begin, int64_t end) {
    return {std::ranges::upper_bound(mappings_, begin, {}, &PageMapping::end),
            std::ranges::lower_bound(mappings_, end, {}, &PageMapping::first)};
  }

  int64_t page_bytes_;
  int64_t most_pages_;
  std::vector<PageMapping> mappings_;
  PageSegments segments_;
};

}  // namespace

std::unique_ptr<AddressRange> MakeHostPages(int64_t page_bytes, int64_t pages) {
  return std::make_unique<HostPages>(page_bytes, pages);
}

}  // namespace kvs::cpu
