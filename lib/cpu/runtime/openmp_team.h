// The calling thread's team in the host's OpenMP runtime.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "core/os/openmp.h"

namespace kvs::cpu {

// The size of the calling thread's team.
using ThreadCount = int32_t (*)();

class OpenMpTeam {
 public:
  // From now on, uses the runtime of `count`'s library.
  void Join(ThreadCount count);

  // The host's count, up to `threads`.
  int Within(int threads) const;
  bool usable() const { return parallel_ != nullptr && !os::IsForkedChild(); }

  // Calls `task` at least once, each time with another worker below `workers`. `alone` is about how
  // long one call would take to do all the work.
  void Run(int workers, std::chrono::nanoseconds alone, absl::FunctionRef<void(int)> task);

 private:
  using Clock = std::chrono::steady_clock;

  std::atomic<ThreadCount> count_{nullptr};
  std::atomic<os::OpenMpParallel> parallel_{nullptr};  // Set after `count_`.
  // The last long wait for the team to gather, and until when another is expected.
  std::atomic<Clock::duration> delay_{};
  std::atomic<Clock::time_point> delay_expires_{};
};

}  // namespace kvs::cpu
