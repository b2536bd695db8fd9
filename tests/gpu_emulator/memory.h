// A device's memory. Each allocation lies between addresses that fault, and so do its own for a
// long while after it is freed.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string>

namespace kvs::emulator {

class Memory {
 public:
  enum Kind { kDevice, kPinned, kReserved };

  explicit Memory(int64_t granule_bytes) : granule_bytes_(granule_bytes) {}

  int64_t used_bytes() const { return used_bytes_; }

  // Null if the host has no room.
  void* Allocate(Kind kind, int64_t bytes);
  // These give the rule that the caller broke, or nothing.
  std::string Free(Kind kind, void* data);
  std::string Map(void* piece, int64_t bytes);
  std::string Unmap(void* piece, int64_t bytes);

  // Fills an allocation with poison again.
  void Spoil(void* data) const;

  // Whether the address is in an allocation or reservation.
  bool Knows(const void* address) const { return Find(address) != nullptr; }
  // Whether it is in one, near one, or in one that was freed lately.
  bool Surrounds(const void* address) const;
  // Whether the device can read all these bytes.
  bool Holds(const void* address, int64_t bytes) const;

 private:
  struct Region {
    Kind kind;
    std::span<uint8_t> pages;  // With the guards.
    std::span<uint8_t> open;
    std::span<uint8_t> data;
    std::map<int64_t, int64_t> pieces;  // The offsets at which the mapped ones begin and end.
    bool freed = false;
  };

  const Region* Around(const void* address) const;
  const Region* Find(const void* address) const;
  // The reservation of which these bytes are whole granules, or null.
  Region* ReservationOf(const void* piece, int64_t bytes, int64_t* offset);

  int64_t granule_bytes_;
  int64_t used_bytes_ = 0;
  std::map<const void*, Region> regions_;  // By their first page.
  std::deque<const void*> freed_;
  mutable const Region* last_found_ = nullptr;
};

}  // namespace kvs::emulator
