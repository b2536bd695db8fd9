// Reads and writes structs that begin with struct_size, whichever release the caller was built for.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "barrier.h"
#include "kvsift/base.h"

namespace kvs {

inline Status CheckStructSize(uint64_t size, const char* name) {
  constexpr uint64_t kLargest = 4096;
  if (size >= sizeof(uint64_t) && size <= kLargest && size % sizeof(uint32_t) == 0)
    return OkStatus();
  return Invalid("%s.struct_size is %d; set it to the struct's sizeof", name, size);
}

// Copies a caller's struct. Fields past its struct_size are 0, and null gives all zeros. If it is
// longer than this release's, the extra fields must be 0.
template <class Struct>
StatusOr<Struct> ReadStruct(const Struct* given, const char* name) {
  Struct copy{};
  if (given == nullptr) return copy;
  const auto* bytes = reinterpret_cast<const uint8_t*>(given);
  uint64_t size = 0;
  std::memcpy(&size, bytes, sizeof(size));
  KVS_TRY(CheckStructSize(size, name));
  const size_t known = std::min<size_t>(size, sizeof(Struct));
  if (std::any_of(bytes + known, bytes + size, [](uint8_t byte) { return byte != 0; })) {
    return Invalid(
        "%s.struct_size is %d, and it sets a field past the %d bytes that this release knows", name,
        size, known);
  }
  std::memcpy(&copy, bytes, known);
  return copy;
}

// Fields that this release lacks become 0.
template <class Struct>
Status WriteStruct(Struct value, Struct* given, const char* name) {
  KVS_TRY(NotNull(given, name));
  std::memcpy(&value.struct_size, given, sizeof(value.struct_size));
  KVS_TRY(CheckStructSize(value.struct_size, name));
  std::memset(given, 0, value.struct_size);
  std::memcpy(given, &value, std::min<size_t>(value.struct_size, sizeof(Struct)));
  return OkStatus();
}

// For an option in which 0 asks for `fallback` and KVS_NONE for 0.
constexpr int64_t OrDefault(int64_t option, int64_t fallback) {
  if (option == KVS_NONE) return 0;
  return option == 0 ? fallback : option;
}

inline Status CheckFlags(const char* name, uint64_t flags, uint64_t known) {
  return (flags & ~known) == 0 ? OkStatus()
                               : Invalid("%s is %#x, which has unknown bits", name, flags);
}

}  // namespace kvs
