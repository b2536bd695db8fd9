// What every system's files.cc shares.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>

#include "core/status.h"

namespace kvs::os {

// The most to read or write in one call. macOS refuses 2 GiB, and Windows counts in 32 bits.
inline size_t OneTransfer(size_t bytes) { return std::min(bytes, size_t{1} << 30); }

inline Status NotRegular(bool folder) {
  return Invalid("it is %s; a regular file is needed",
                 folder ? "a folder" : "a device, pipe or socket");
}

inline Status CutShort() { return absl::DataLossError("it was cut short after it was opened"); }

inline std::string TemporaryName(uint32_t process) {
  static std::atomic<uint64_t> count{0};
  return Formatted(".kvsift-%x-%x-%x.tmp", process,
                   std::chrono::system_clock::now().time_since_epoch().count(), ++count);
}

}  // namespace kvs::os
