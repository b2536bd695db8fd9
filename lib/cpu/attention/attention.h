// Dense and listed attention. See Backend for the contract.
#pragma once

#include <atomic>

#include "cpu/attention/prefill.h"
#include "cpu/attention/results.h"
#include "cpu/attention/schedule.h"
#include "cpu/attention/select_kernel.h"
#include "cpu/runtime/machine.h"

namespace kvs::cpu {

// One call, whose items any number of workers take in turn. It owns no memory, so it can lie in a
// caller's workspace.
class AttentionRun {
 public:
  // `specialised` is what SelectKernel gave. `args` outlive the run.
  AttentionRun(const Kernels& kernels, const SpecialisedKernel* specialised,
               const AttentionArgs& args, int threads, Tables& tables);

  // The most that Bind needs for a call whose lists, if it has any, are at most `list_width` wide.
  static int64_t Bytes(const ScheduleSize& size, const LayerStorage& layer,
                       const SpecialisedKernel* specialised, int64_t workers, int64_t list_width);

  const Schedule& schedule() const { return schedule_; }
  int64_t Bytes(int64_t workers) const;
  // `memory` is aligned to a cache line.
  void Bind(uint8_t* memory);

  // Runs items until none is left. It never waits for another worker.
  void Work(int64_t worker);
  // Every item, on up to `workers` of the executor's threads.
  void WorkOn(Executor& executor, int64_t workers);

 private:
  struct ItemBuffers;
  struct SharedBuffers;

  void RunItem(int64_t item, Arena arena);
  // These two leave the block's state over one split in `buffers`.
  void AttendPages(const Block& block, int64_t split, const ItemBuffers& buffers,
                   Arena scratch) const;
  void AttendList(const Block& block, int64_t split, const ItemBuffers& buffers) const;
  // Counts one more of the block's states, and merges them if it was the last.
  void Deliver(const Block& block, float* merged);
  void Merge(const Block& block, std::span<StateRun> runs, float* merged) const;

  const Kernels& kernels_;
  const SpecialisedKernel* specialised_;
  const AttentionArgs& args_;
  Schedule schedule_;
  BytePrefill prefill_;
  std::optional<PartialState> partials_;
  int64_t* finished_ = nullptr;  // [blocks]
  uint8_t* worker_memory_ = nullptr;
  int64_t worker_bytes_ = 0;
  std::atomic<int64_t> next_item_{0};
};

void Attend(Machine machine, const AttentionArgs& args);

}  // namespace kvs::cpu
