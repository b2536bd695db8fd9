// Finds a page of a pool whose addresses are not one run.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace kvs {

// Page ids are cut into segments, each of which lies in one run of addresses. Ids below 16 have a
// segment each, and every later doubling has eight, so a segment adds at most an eighth to a pool.
//
// A segment's origin is written only while none of its pages is in use, so readers need no lock.
struct PageSegments {
  // The segment of `id` has 2^Shift(id) pages, and its first id is a multiple of that.
  static constexpr int Shift(uint32_t id) { return static_cast<int>(std::bit_width(id | 8U)) - 4; }
  // A double's exponent and three leading bits number the segment, in the fewest instructions.
  static constexpr uint64_t Index(int64_t id) {
    return (std::bit_cast<uint64_t>(static_cast<double>(2 * id + 1)) >> 49) - uint64_t{1023} * 8;
  }

  void Place(uint32_t id, uint8_t* page, int64_t page_bytes) {
    origins[Index(id)] = reinterpret_cast<uintptr_t>(page) - id * page_bytes;
  }
  uint8_t* Page(uint32_t id, int64_t page_bytes) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<uint8_t*>(origins[Index(id)] + id * page_bytes);
  }

  // Where page 0 would lie if a segment began with it. There are enough for every 32-bit id.
  std::array<uintptr_t, 264> origins{};
};

}  // namespace kvs
