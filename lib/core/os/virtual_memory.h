// A reserved range of addresses, whose parts are committed (opened) and decommitted (closed).
#pragma once

#include <cstdint>
#include <memory>

#include "core/status.h"

namespace kvs::os {

inline constexpr int64_t kHugePageBytes = int64_t{2} << 20;

// It starts closed. A closed part cannot be touched, and counts only against the limit on
// addresses. An open one is charged to the process as data, and becomes resident when it is
// touched.
class VirtualMemory {
 public:
  // Aligned to a huge page, if it can hold one and the system has them.
  static StatusOr<std::unique_ptr<VirtualMemory>> Reserve(int64_t bytes);

  VirtualMemory(const VirtualMemory&) = delete;
  VirtualMemory& operator=(const VirtualMemory&) = delete;
  ~VirtualMemory();

  uint8_t* data() const { return data_; }

  // For these three, `offset` is a multiple of the system's page size, and `bytes` is rounded up.
  Status Open(int64_t offset, int64_t bytes);
  // False if the system refuses, and then the part is as it was.
  bool Close(int64_t offset, int64_t bytes);
  // Allows transparent huge pages, which also make untouched memory resident. They start off.
  void AllowHugePages(int64_t offset, int64_t bytes, bool allowed);

  // Gives back the memory of the system pages inside an open part. They then hold anything.
  void Discard(int64_t offset, int64_t bytes);

 private:
  VirtualMemory() = default;

  uint8_t* data_ = nullptr;
  int64_t bytes_ = 0;
};

}  // namespace kvs::os
