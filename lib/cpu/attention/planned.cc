#include "cpu/attention/planned.h"

#include <algorithm>
#include <new>

#include "cpu/attention/attention.h"
#include "cpu/attention/requests.h"
#include "cpu/runtime/cpu_backend.h"
#include "cpu/sparse/sparse.h"

namespace kvs::cpu {
namespace {

// The start of a workspace. Its tables follow, and then the run's memory.
struct RunRecord {
  explicit RunRecord(const AttentionArgs& given) : layer(*given.layer), args(given) {
    args.layer = &layer;
    if (given.sparse != nullptr) args.sparse = &sparse.emplace(*given.sparse);
    if (!args.rope.given()) return;
    std::copy_n(given.rope.frequencies, given.rope.pairs, frequencies.begin());
    args.rope.frequencies = frequencies.data();
  }

  uint64_t tag = 0;  // Set last, and only if the run waits for its parts.
  LayerStorage layer;
  AttentionArgs args;
  std::array<double, RopeRule::kMostPairs> frequencies;  // The caller's need not outlast its call.
  std::optional<SparseArgs> sparse;
  std::optional<SparseRun> sampled;
  uint8_t* sampled_memory = nullptr;
  std::optional<AttentionRun> run;
  std::array<std::atomic<bool>, kMaxThreads> started{};
};

constexpr int64_t kRecordBytes = RoundUp(sizeof(RunRecord), kCacheLine);

uint8_t* AlignedStart(const Workspace& workspace) {
  return workspace.data + (-reinterpret_cast<uintptr_t>(workspace.data) & (kCacheLine - 1));
}

// A RunRecord points into its workspace, so the tag must not match in a copy at another address.
uint64_t TagOf(const Workspace& workspace) {
  return workspace.tag ^ reinterpret_cast<uintptr_t>(workspace.data);
}

int64_t PlannedTableBytes(const PlanShape& shape, int workers) {
  const int64_t bytes =
      SaturatingAdd(Tables::BytesFor<AttentionRequest>(shape.max_batch) + kCacheLine,
                    Schedule::MostTableBytes(shape, workers));
  return RoundDown(SaturatingAdd(bytes, SparseRun::MostTableBytes(shape)), kCacheLine);
}

bool IsKnownDevice(const DeviceInfo& device) { return IsInstructionSet(device.architecture); }

bool HasTunedKernel(const DeviceInfo&, const Format& format, int64_t dim) {
  return dim % 8 == 0 && (!format.fib() || IsTunedGrid(format));
}

Dispatch ChooseDispatch(const DeviceInfo& device, const PlanShape& shape) {
  const auto workers = static_cast<int>(device.processors);
  LayerStorage layer;
  layer.key_dim = static_cast<int>(shape.key_dim);
  layer.value_dim = static_cast<int>(shape.value_dim);
  const ScheduleSize size = Schedule::Largest(shape, workers);
  int64_t run_bytes =
      AttentionRun::Bytes(size, layer, SelectKernel(shape), workers, shape.max_listed);
  for (const int64_t more :
       {BytePrefill::MostBytes(shape, size, workers), SparseRun::MostBytes(shape, workers)})
    run_bytes = SaturatingAdd(run_bytes, more);
  return {
      .kernel = KernelName(device.architecture, shape),
      .workspace_bytes = SaturatingAdd(SaturatingAdd(PlannedTableBytes(shape, workers), run_bytes),
                                       kCacheLine + kRecordBytes),
      .splits = Schedule::Splits(shape, workers),
      .max_splits = Schedule::MostSplits(shape, workers),
      .parts = workers};
}

}  // namespace

const DispatchRules kRules{IsKnownDevice, HasTunedKernel, ChooseDispatch};

Status AttendPlanned(Machine machine, const AttentionArgs& args) {
  const Workspace& workspace = args.workspace;
  uint8_t* const start = AlignedStart(workspace);
  RunRecord& record = *new (start) RunRecord(args);
  const int64_t table_bytes = PlannedTableBytes(*args.plan, workspace.workers);
  Tables tables(start + kRecordBytes, table_bytes, false);
  KVS_TRY(ReadBatch(tables.Take<AttentionRequest>(args.batch->count), record.args));

  // The requests that are not sampled are attended as in any run.
  SparseRun* const sampled =
      record.sparse ? &record.sampled.emplace(machine.kernels, record.args, tables) : nullptr;
  AttentionRun& run = record.run.emplace(machine.kernels, SelectKernel(*args.plan),
                                         sampled != nullptr ? sampled->dense() : record.args,
                                         workspace.workers, tables);
  record.sampled_memory = start + kRecordBytes + table_bytes;
  uint8_t* const memory =
      record.sampled_memory + (sampled != nullptr ? sampled->Bytes(workspace.workers) : 0);
  if (run.Bytes(workspace.workers) > workspace.data + workspace.bytes - memory)
    return absl::InternalError("the plan's workspace is too small for a call within its limits");
  run.Bind(memory);
  if (sampled != nullptr) sampled->StartReports();
  if (workspace.defer) {
    record.tag = TagOf(workspace);
    return OkStatus();
  }
  if (sampled != nullptr)
    sampled->WorkOn(machine.executor, workspace.workers, record.sampled_memory);
  run.WorkOn(machine.executor, workspace.workers);
  return OkStatus();
}

Status RunPart(const Workspace& workspace, int64_t part) {
  uint8_t* const start = AlignedStart(workspace);
  if (LoadUnaligned<uint64_t>(start) != TagOf(workspace))
    return FailedPrecondition("workspace holds no run of this plan; call kvs_plan_begin first");
  RunRecord& record = *std::launder(reinterpret_cast<RunRecord*>(start));
  if (record.started[part].exchange(true))
    return FailedPrecondition("part %d has been run; call kvs_plan_begin again first", part);
  if (record.sampled) record.sampled->Work(part, record.sampled_memory);
  if (record.run) record.run->Work(part);
  return OkStatus();
}

}  // namespace kvs::cpu
