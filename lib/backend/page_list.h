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
    __builtin_memcpy(&bits, __builtin_assume_aligned(entries_ + page * stride_, 4), 4);
    return bits;
  }

  const uint8_t* entries_ = nullptr;
  int64_t stride_ = 0;
};

// One sequence's pages in an entry layer of a cache. None of them is sealed.
struct EntryChain {
  const PageRef* table = nullptr;
  int64_t length = 0;
};

}  // namespace kvs
