// Helper threads that start on first use, sleep when idle, and are replaced in a child of fork().
#pragma once

#include <atomic>

#include "absl/functional/function_ref.h"
#include "core/os/processors.h"

namespace kvs::cpu {

class ThreadPool {
 public:
  // `threads` counts the caller of Run. It starts at most two for each processor.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  // Calls task(0) here, and task(i) for 0 < i < workers on whichever helpers arrive before task(0)
  // returns. Tasks must therefore draw their work from a common queue, and must not throw.
  void Run(int workers, absl::FunctionRef<void(int)> task);

 private:
  class Workers;

  Workers* CurrentWorkers();

  os::ProcessorSet processors_;  // Where helpers may run if the thread that starts them is pinned.
  int helpers_;
  bool crowded_ = false;  // Whether it has more threads than processors.
  std::atomic<Workers*> workers_{nullptr};
};

}  // namespace kvs::cpu
