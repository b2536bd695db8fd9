#include "gpu_emulator/memory.h"

#include <algorithm>

#include "gpu_emulator/pages.h"
#include "gpu_emulator/text.h"

namespace kvs::emulator {
namespace {

constexpr int64_t kAllocationAlignment = 256;
constexpr int64_t kGuardBytes = 1 << 20;
constexpr int64_t kMostPoisonedBytes = 8 << 20;  // The rest stays untouched, which costs nothing.
constexpr size_t kMostRemembered = 512;
// Linux allows about 65,000 mappings. Without guard pages neighbours merge, and only margins
// remain.
constexpr size_t kMostGuarded = 8192;

bool Contains(std::span<uint8_t> bytes, const void* address) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(bytes.data()) <
         bytes.size();
}

}  // namespace

void* Memory::Allocate(Kind kind, int64_t bytes) {
  if (bytes > int64_t{1} << 46) return nullptr;
  bytes = std::max<int64_t>(bytes, 1);
  const int64_t alignment = kind == kReserved ? granule_bytes_ : PageBytes();
  const int64_t open_bytes = RoundUp(bytes, alignment);
  const int64_t guard = kind == kReserved || regions_.size() < kMostGuarded ? kGuardBytes : 0;
  const int64_t all_bytes = guard > 0 ? open_bytes + alignment + 2 * guard : open_bytes;
  uint8_t* pages = ReservePages(all_bytes);
  if (pages == nullptr) return nullptr;
  const auto first = reinterpret_cast<intptr_t>(pages);
  uint8_t* open = pages + (RoundUp(first + guard, alignment) - first);
  uint8_t* data = open;
  if (kind != kReserved) {
    if (!(kind == kPinned ? OpenPages : OpenDevicePages)(open, open_bytes)) {
      ReleasePages(pages, all_bytes);
      return nullptr;
    }
    data += open_bytes - RoundUp(bytes, kAllocationAlignment);
    const DeviceAccess access;
    LayMargin(open, data - open);
    LayMargin(data + bytes, open + open_bytes - (data + bytes));
  }
  regions_[pages] = {
      kind, std::span(pages, all_bytes), std::span(open, open_bytes), std::span(data, bytes), {}};
  if (kind == kDevice) used_bytes_ += bytes;
  if (kind != kReserved) Spoil(data);
  return data;
}

std::string Memory::Free(Kind kind, void* data) {
  auto* region = const_cast<Region*>(Find(data));
  if (region == nullptr || region->data.data() != data || region->kind != kind)
    return Text("%p is freed, but is no allocation of that kind", data);
  if (!region->pieces.empty()) return Text("the addresses at %p are still mapped", data);
  const std::span<uint8_t> open = region->open;
  const int64_t bytes = std::ssize(region->data);
  bool clean = true;
  if (kind != kReserved) {
    const DeviceAccess access;
    const int64_t before = region->data.data() - open.data();
    clean = LiftMargin(open.data(), before);
    clean &= LiftMargin(open.data() + before + bytes, std::ssize(open) - before - bytes);
    ClosePages(open.data(), std::ssize(open));
  }
  if (kind == kDevice) used_bytes_ -= bytes;
  region->freed = true;
  last_found_ = nullptr;
  // A reservation is forgotten at once, since a few of them can fill the address space.
  kind == kReserved ? freed_.push_front(region->pages.data())
                    : freed_.push_back(region->pages.data());
  if (kind == kReserved || freed_.size() > kMostRemembered) {
    const auto oldest = regions_.extract(freed_.front());
    freed_.pop_front();
    ReleasePages(oldest.mapped().pages.data(), std::ssize(oldest.mapped().pages));
  }
  return clean ? "" : Text("something wrote just outside the %td bytes at %p", bytes, data);
}

std::string Memory::Map(void* piece, int64_t bytes) {
  int64_t offset = 0;
  Region* region = ReservationOf(piece, bytes, &offset);
  if (region == nullptr) return Text("the piece at %p is not whole, reserved granules", piece);
  const auto after = region->pieces.lower_bound(offset + bytes);
  if (after != region->pieces.begin() && std::prev(after)->second > offset)
    return Text("the piece at %p is mapped already", piece);
  if (!OpenDevicePages(static_cast<uint8_t*>(piece), bytes)) return "the host cannot map a piece";
  region->pieces[offset] = offset + bytes;
  const DeviceAccess access;
  Poison(static_cast<uint8_t*>(piece), bytes);
  used_bytes_ += bytes;
  return {};
}

std::string Memory::Unmap(void* piece, int64_t bytes) {
  int64_t offset = 0;
  Region* region = ReservationOf(piece, bytes, &offset);
  if (region == nullptr || !region->pieces.contains(offset) ||
      region->pieces[offset] != offset + bytes) {
    return Text("the bytes at %p are not one whole piece that was mapped", piece);
  }
  region->pieces.erase(offset);
  ClosePages(static_cast<uint8_t*>(piece), bytes);
  used_bytes_ -= bytes;
  return {};
}

void Memory::Spoil(void* data) const {
  const Region* region = Find(data);
  const DeviceAccess access;
  if (region != nullptr)
    Poison(region->data.data(), std::min(std::ssize(region->data), kMostPoisonedBytes));
}

bool Memory::Surrounds(const void* address) const { return Around(address) != nullptr; }

bool Memory::Holds(const void* address, int64_t bytes) const {
  const Region* region = Find(address);
  if (region == nullptr) return false;
  const int64_t offset = static_cast<const uint8_t*>(address) - region->data.data();
  if (bytes > std::ssize(region->data) - offset) return false;
  if (region->kind != kReserved) return true;
  for (int64_t next = offset; next < offset + bytes;) {
    const auto after = region->pieces.upper_bound(next);
    if (after == region->pieces.begin() || std::prev(after)->second <= next) return false;
    next = std::prev(after)->second;
  }
  return true;
}

const Memory::Region* Memory::Around(const void* address) const {
  const auto after = regions_.upper_bound(address);
  if (after == regions_.begin()) return nullptr;
  const Region& region = std::prev(after)->second;
  return Contains(region.pages, address) ? &region : nullptr;
}

const Memory::Region* Memory::Find(const void* address) const {
  if (last_found_ != nullptr && Contains(last_found_->data, address)) return last_found_;
  const Region* region = Around(address);
  if (region == nullptr || region->freed || !Contains(region->data, address)) return nullptr;
  return last_found_ = region;
}

Memory::Region* Memory::ReservationOf(const void* piece, int64_t bytes, int64_t* offset) {
  auto* region = const_cast<Region*>(Find(piece));
  if (region == nullptr || region->kind != kReserved) return nullptr;
  *offset = static_cast<const uint8_t*>(piece) - region->data.data();
  const bool whole = *offset % granule_bytes_ == 0 && bytes % granule_bytes_ == 0 && bytes > 0;
  return whole && *offset + bytes <= std::ssize(region->data) ? region : nullptr;
}

}  // namespace kvs::emulator
