// Spreads a call's items over the built-in threads or the host's.
#pragma once

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "backend/thread_limit.h"
#include "cpu/runtime/openmp_team.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/thread_pool.h"

namespace kvs::cpu {

struct HostParallelFor {
  using Task = void (*)(void* task_data, int64_t index);

  void (*call)(void* user_data, int64_t count, Task task, void* task_data) = nullptr;
  void* user_data = nullptr;
};

struct Workload {
  int64_t items;
  int64_t nanoseconds;        // A rough time on one thread, so that small calls wake nobody.
  int64_t scratch_bytes = 0;  // For each worker.
};

int WorkersWorthWaking(int64_t nanoseconds, int threads);

class Executor {
 public:
  Executor(int threads, HostParallelFor host) : threads_(threads), host_(host), pool_(threads) {}

  // Later work stays within `count`, and runs on the OpenMP runtime of its library if it can.
  void UseOpenMp(ThreadCount count) { team_.Join(count); }

  // Those that the current call may use.
  int threads() const { return ThreadLimit::Within(team_.Within(threads_)); }
  int WorkersFor(int64_t nanoseconds) const { return WorkersWorthWaking(nanoseconds, threads()); }
  ScratchStore& scratch() { return scratch_; }

  // Calls `body` for each item, lowest first. It allocates before the first, and `body` must not
  // throw, so a failure writes nothing.
  void ForEach(const Workload& work, absl::FunctionRef<void(int64_t item, Arena scratch)> body);

  // The same several times over; a pass begins when the one before it has ended.
  void ForEachInPasses(const Workload& work, int passes,
                       absl::FunctionRef<void(int pass, int64_t item, Arena scratch)> body);

 private:
  int threads_;
  HostParallelFor host_;
  OpenMpTeam team_;
  ThreadPool pool_;
  ScratchStore scratch_;
};

}  // namespace kvs::cpu
