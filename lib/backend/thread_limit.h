// A caller's cap on the threads of one call.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "core/status.h"

namespace kvs {

inline Status CheckThreadLimit(int64_t threads) {
  if (threads >= 0) return OkStatus();
  return Invalid("options.threads is %d; it must be positive, or 0 for all", threads);
}

// While it lives, work that this thread starts on the CPU takes at most `threads` threads, or all
// if that is 0. So it covers a call's checks and appends as well as its kernels.
class ThreadLimit {
 public:
  explicit ThreadLimit(int64_t threads) : outer_(std::exchange(current_, threads)) {}
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit() { current_ = outer_; }

  static int Within(int threads) {
    return current_ > 0 ? static_cast<int>(std::min<int64_t>(current_, threads)) : threads;
  }

 private:
  static inline thread_local int64_t current_ = 0;

  int64_t outer_;
};

}  // namespace kvs
