// Attention within a budget. See Backend for the contract.
#pragma once

#include <atomic>

#include "core/tables.h"
#include "cpu/runtime/machine.h"
#include "cpu/sparse/sampled_head.h"

namespace kvs::cpu {

// The sampled heads of one call. It owns no memory, so it can lie in a caller's workspace.
class SparseRun {
 public:
  // Chooses the requests to sample, and writes nothing. `args` outlive the run.
  SparseRun(const Kernels& kernels, const AttentionArgs& args, Tables& tables);

  // For every call that fits the shape; 0 if it has no budget.
  static int64_t MostTableBytes(const PlanShape& shape);
  static int64_t MostBytes(const PlanShape& shape, int64_t workers);

  // The call without the sampled requests, which is for the caller to attend to.
  const AttentionArgs& dense() const { return dense_; }
  int64_t Bytes(int64_t workers) const { return workers * (shared_bytes_ + worker_bytes_); }
  // Fills in all of the reports that the heads do not.
  void StartReports() const;

  // Runs whole heads until none is left, and never waits for another worker. `memory` has Bytes()
  // for them all, and is aligned to a cache line.
  void Work(int64_t worker, uint8_t* memory);
  // Every head, on up to `workers` of the executor's threads. Without `memory`, in their scratch.
  void WorkOn(Executor& executor, int64_t workers, uint8_t* memory = nullptr);

 private:
  // Runs as many heads from the front as make a wave, and returns the rest.
  std::span<SampledHead> RunWave(Executor& executor, int64_t workers, uint8_t* memory,
                                 std::span<SampledHead> heads);

  const AttentionArgs& args_;
  AttentionArgs dense_;
  std::span<SampledHead> heads_;
  std::span<int64_t> item_ends_;  // Of a wave's heads.
  int64_t shared_bytes_ = 0;      // These two are the most of any head.
  int64_t worker_bytes_ = 0;
  std::atomic<int64_t> next_head_{0};
};

void AttendSparse(Machine machine, const AttentionArgs& args);

}  // namespace kvs::cpu
