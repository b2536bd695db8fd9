// Finds a page of a pool whose addresses are not one run.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace kvs {

// Page ids are cut into segments, each of which lies in one run of addresses. Ids below 16 have a
// segment each, and every later doubling has eight, so a segment adds at most an eighth to a pool.
//
// A segment's start is written only while none of its pages is in use, so readers need no lock.
struct PageSegments {
  // The segment of `id` has 2^Shift(id) pages, and its first id is a multiple of that.
  static constexpr int Shift(uint32_t id) { return static_cast<int>(std::bit_width(id | 8U)) - 4; }
  static constexpr uint32_t Index(uint32_t id) { return 8 * Shift(id) + (id >> Shift(id)); }

  uint8_t* Page(uint32_t id, int64_t page_bytes) const {
    return starts[Index(id)] + (id & ((1U << Shift(id)) - 1)) * page_bytes;
  }

  std::array<uint8_t*, 240> starts{};  // Enough for every 32-bit id.
};

}  // namespace kvs
