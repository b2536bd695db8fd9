// Tells the caller how far a save or a load has come.
#pragma once

#include <cstdint>

#include "core/status.h"

namespace kvs {

// Chunks between two reports: at most about 64 MB.
inline constexpr int64_t kBatchChunks = 256;

struct Progress {
  Status Advance(int64_t bytes) {
    done += bytes;
    if (report == nullptr || report(user_data, done, total) == 0) return OkStatus();
    return absl::CancelledError("the progress function cancelled the call");
  }

  int32_t (*report)(void* user_data, int64_t done, int64_t total) = nullptr;
  void* user_data = nullptr;
  int64_t total = 0;
  int64_t done = 0;
};

}  // namespace kvs
