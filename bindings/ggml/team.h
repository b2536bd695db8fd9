// Runs work on ggml's threads, through a CPU backend of the plug-in's own. With OpenMP, which is
// ggml's default, every CPU backend that a thread calls shares that thread's team.
#pragma once

#include <vector>

#include "ggml-backend.h"
#include "library.h"

namespace kvs_ggml {

ggml_backend_dev_t CpuDevice();
bool GgmlHasOpenMp();

// One thread uses it at a time.
class Team {
 public:
  Team();
  Team(const Team&) = delete;

  int threads() const { return threads_; }
  void SetThreads(int threads);

  // Computes one node, as stock llama.cpp would.
  void Run(ggml_tensor* node);

  // A kvsift context whose tasks run here. The team must outlive it.
  OwnedContext MakeContext();

 private:
  static void ParallelFor(void* team, int64_t count, kvs_task_fn task, void* task_data) noexcept;
  static void RunTasks(ggml_tensor* node, int thread, int threads, void* team);

  ggml_status Compute(ggml_tensor* node);

  std::vector<std::max_align_t> arena_;
  Owned<ggml_context, ggml_free> tensors_;
  Owned<ggml_backend, ggml_backend_free> backend_;
  ggml_backend_set_n_threads_t set_threads_;
  ggml_cgraph* graph_;
  ggml_tensor* tasks_node_;
  int threads_ = 1;

  struct Tasks {
    int64_t count;
    kvs_task_fn run;
    void* data;
  } tasks_{};
};

}  // namespace kvs_ggml
