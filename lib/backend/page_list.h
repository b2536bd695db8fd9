// How a kernel finds one sequence's pages. Both the host and GPU kernels read these.
#pragma once

#include <bit>
#include <cstdint>

#include "codec/page_layout.h"
#include "core/portable.h"

namespace kvs {

// A page table. A caller's int32 or int64 entries are PageRefs in their low 32 bits.
class PageList {
 public:
  PageList() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  KVS_PORTABLE PageList(const PageRef* pages)
      : PageList(reinterpret_cast<const uint8_t*>(pages), 4) {}
  constexpr PageList(const uint8_t* entries, int64_t stride) : entries_(entries), stride_(stride) {}

  constexpr bool given() const { return entries_ != nullptr; }
  KVS_PORTABLE PageRef operator[](int64_t page) const {
    return std::bit_cast<PageRef>(Entry(page));
  }

 private:
  KVS_PORTABLE uint32_t Entry(int64_t page) const {
    uint32_t bits = 0;
    KVS_COPY_ALIGNED(&bits, entries_ + page * stride_, 4);
    return bits;
  }

  const uint8_t* entries_ = nullptr;
  int64_t stride_ = 0;
};

// What each entry of a page table may carry besides its page: which of its slots are shown, and how
// many more positions its keys count as turned by. The page of an entry that shows none is not
// read.
struct TableMarks {
  constexpr bool given() const { return slot_masks != nullptr || offsets != nullptr; }
  constexpr SlotBits Shown(int64_t entry) const {
    return slot_masks != nullptr ? slot_masks[entry] : kEverySlot;
  }
  constexpr bool Shows(int64_t entry, int64_t slot) const {
    return slot_masks == nullptr || (slot_masks[entry] >> slot & 1) != 0;
  }
  constexpr int32_t Offset(int64_t entry) const { return offsets != nullptr ? offsets[entry] : 0; }

  const SlotBits* slot_masks = nullptr;
  const int32_t* offsets = nullptr;
};

// Adjacent entries of a page table that have one offset.
struct OffsetRun {
  int64_t first_page;
  int32_t offset;
};

// One sequence's pages in an entry layer of a cache. None of them is sealed.
struct EntryChain {
  const PageRef* table = nullptr;
  int64_t length = 0;
};

}  // namespace kvs
