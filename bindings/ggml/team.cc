#include "team.h"

#include <string_view>

namespace kvs_ggml {
namespace {

constexpr size_t kGraphNodes = 4;

template <class Function>
Function CpuFunction(const char* name) {
  return reinterpret_cast<Function>(
      ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(CpuDevice()), name));
}

}  // namespace

ggml_backend_dev_t CpuDevice() {
  ggml_backend_dev_t device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  if (device == nullptr) throw Failure("llama.cpp has not loaded its CPU backend");
  return device;
}

bool GgmlHasOpenMp() {
  const auto features = CpuFunction<ggml_backend_get_features_t>("ggml_backend_get_features");
  for (const auto* feature = features(ggml_backend_dev_backend_reg(CpuDevice()));
       feature->name != nullptr; ++feature) {
    if (std::string_view(feature->name) == "OPENMP") return true;
  }
  return false;
}

// ggml aborts when it cannot allocate a context's memory, so that memory is given to it.
Team::Team()
    : arena_((ggml_graph_overhead_custom(kGraphNodes, false) + 2 * ggml_tensor_overhead()) /
                 sizeof(std::max_align_t) +
             1),
      tensors_(ggml_init({arena_.size() * sizeof(std::max_align_t), arena_.data(), false})),
      backend_(ggml_backend_dev_init(CpuDevice(), nullptr)),
      set_threads_(CpuFunction<ggml_backend_set_n_threads_t>("ggml_backend_set_n_threads")),
      graph_(ggml_new_graph_custom(tensors_.get(), kGraphNodes, false)),
      tasks_node_(ggml_custom_4d(tensors_.get(), GGML_TYPE_F32, 1, 1, 1, 1, nullptr, 0, RunTasks,
                                 GGML_N_TASKS_MAX, this)) {
  if (!backend_) throw std::bad_alloc();
  SetThreads(1);
}

void Team::SetThreads(int threads) {
  threads_ = std::max(threads, 1);
  set_threads_(backend_.get(), threads_);
}

void Team::Run(ggml_tensor* node) {
  const ggml_status status = Compute(node);
  if (status == GGML_STATUS_SUCCESS) return;
  Throw(std::string("ggml's CPU backend failed on ") + node->name + ": " +
            ggml_status_to_string(status),
        status == GGML_STATUS_ALLOC_FAILED ? KVS_RESOURCE_EXHAUSTED : KVS_INTERNAL);
}

// Without OpenMP a CPU backend starts new threads for each graph, so kvsift keeps its own.
OwnedContext Team::MakeContext() {
  auto options = Sized<kvs_context_options>();
  if (GgmlHasOpenMp()) {
    options.parallel_for = ParallelFor;
    options.parallel_for_data = this;
  }
  kvs_context* context = nullptr;
  Check(kvs_context_create(&options, &context));
  return OwnedContext(context);
}

// The whole team runs even for fewer tasks, since OpenMP ends the threads that a region leaves out.
void Team::ParallelFor(void* team, int64_t count, kvs_task_fn task, void* task_data) noexcept {
  auto& self = *static_cast<Team*>(team);
  self.tasks_ = {count, task, task_data};
  // A graph that fails has run no task.
  if (count == 1 || self.threads_ == 1 || self.Compute(self.tasks_node_) != GGML_STATUS_SUCCESS)
    RunTasks(nullptr, 0, 1, team);
}

void Team::RunTasks(ggml_tensor*, int thread, int threads, void* team) {
  const Tasks& tasks = static_cast<Team*>(team)->tasks_;
  for (int64_t index = thread; index < tasks.count; index += threads) tasks.run(tasks.data, index);
}

ggml_status Team::Compute(ggml_tensor* node) {
  ggml_graph_clear(graph_);
  node->flags |= GGML_TENSOR_FLAG_COMPUTE;
  ggml_graph_add_node(graph_, node);
  try {
    return ggml_backend_graph_compute(backend_.get(), graph_);
  } catch (const std::bad_alloc&) {
    return GGML_STATUS_ALLOC_FAILED;
  }
}

}  // namespace kvs_ggml
