#include "gpu/runtime/gpu_runtime.h"

#include <algorithm>
#include <cstring>

#include "absl/cleanup/cleanup.h"
#include "gpu/runtime/queue.h"
#include "gpu/runtime/upload_params.h"

namespace kvs::gpu {
namespace {

constexpr int64_t kStageBytes = int64_t{2} << 20;
constexpr int64_t kMostCapturedBytes = 65536;

class DriverGraph final : public Graph {
 public:
  DriverGraph(Driver& driver, Driver::Graph graph) : driver_(driver), graph_(graph) {}
  DriverGraph(const DriverGraph&) = delete;
  DriverGraph& operator=(const DriverGraph&) = delete;
  ~DriverGraph() override { driver_.DestroyGraph(graph_); }

  Status Launch(Stream stream) override {
    return StatusOf(driver_.LaunchGraph(graph_, stream), "launch the graph");
  }

 private:
  Driver& driver_;
  Driver::Graph graph_;
};

}  // namespace

GpuRuntime::~GpuRuntime() {
  for (const Stage& stage : stages_) {
    if (stage.event != nullptr) {
      static_cast<void>(driver_.AwaitEvent(stage.event));
      driver_.DestroyEvent(stage.event);
    }
    if (stage.data != nullptr) driver_.FreePinned(stage.data);
  }
}

StatusOr<MemoryInfo> GpuRuntime::Memory() const {
  MemoryInfo info;
  KVS_TRY(StatusOf(driver_.MemoryInfo(&info.free_bytes, &info.total_bytes), "measure the memory"));
  return info;
}

StatusOr<std::shared_ptr<void>> GpuRuntime::AllocateForCaller(int64_t bytes) {
  KVS_ASSIGN(DeviceMemory memory, gpu_.Allocate(bytes));
  return std::shared_ptr<void>(std::move(memory));
}

Status GpuRuntime::CopyThroughStage(const void* host, int64_t bytes, void* to, Stream stream) {
  const char* action = "copy to the device";
  const std::lock_guard lock(stage_mutex_);
  // Allocate all the buffers first, so that a copy cannot run out of memory part-way.
  for (Stage& stage : stages_) {
    if (stage.event == nullptr) KVS_TRY(StatusOf(driver_.CreateEvent(&stage.event), action));
    if (stage.data == nullptr)
      KVS_TRY(StatusOf(driver_.AllocatePinned(kStageBytes, &stage.data), action));
  }
  const Stage& stage = stages_[stages_used_++ % stages_.size()];
  KVS_TRY(StatusOf(driver_.AwaitEvent(stage.event), action));
  std::memcpy(stage.data, host, bytes);
  KVS_TRY(StatusOf(driver_.Copy(to, stage.data, bytes, stream), action));
  return StatusOf(driver_.Record(stage.event, stream), action);
}

Status GpuRuntime::CopyToDevice(const void* host, int64_t bytes, void* to, Stream stream) {
  const bool whole_words = (reinterpret_cast<uintptr_t>(to) | bytes) % 4 == 0;
  const bool capturing = IsCapturing(stream);
  if (capturing && (!whole_words || bytes > kMostCapturedBytes)) {
    return FailedPrecondition(
        "stream is being captured, so this copy of %d bytes from the host must be of aligned "
        "4-byte words, and at most %d bytes",
        bytes, kMostCapturedBytes);
  }
  if (capturing || (whole_words && bytes / 4 <= UploadParams::kMostWords))
    return Queue(gpu_, stream).UploadTo(to, host, bytes);
  for (int64_t done = 0; done < bytes; done += kStageBytes) {
    KVS_TRY(CopyThroughStage(static_cast<const uint8_t*>(host) + done,
                             std::min(kStageBytes, bytes - done), static_cast<uint8_t*>(to) + done,
                             stream));
  }
  return OkStatus();
}

Status GpuRuntime::CopyToHost(const void* from, int64_t bytes, void* host, Stream stream) {
  if (IsCapturing(stream))
    return FailedPrecondition("stream is being captured, so it cannot copy to the host");
  return gpu_.CopyToHost(from, bytes, host, stream);
}

Status GpuRuntime::CopyOnDevice(const void* from, int64_t bytes, void* to, Stream stream) {
  return StatusOf(driver_.Copy(to, from, bytes, stream), "copy on the device");
}

StatusOr<Stream> GpuRuntime::CreateStream() {
  Stream stream = nullptr;
  KVS_TRY(StatusOf(driver_.CreateStream(&stream), "make a stream"));
  return stream;
}

Status GpuRuntime::Synchronize(Stream stream) {
  if (IsCapturing(stream))
    return FailedPrecondition("stream is being captured, so it cannot be waited for");
  return StatusOf(driver_.Synchronize(stream), "wait for the stream");
}

Status GpuRuntime::Wait(Stream earlier, Stream stream) {
  if (earlier == stream) return OkStatus();
  if (IsCapturing(earlier) || IsCapturing(stream))
    return FailedPrecondition("a stream is being captured, so it cannot be ordered with another");
  const char* action = "order the streams";
  Driver::Event event = nullptr;
  KVS_TRY(StatusOf(driver_.CreateEvent(&event), action));
  const absl::Cleanup destroy = [&] { driver_.DestroyEvent(event); };
  KVS_TRY(StatusOf(driver_.Record(event, earlier), action));
  return StatusOf(driver_.MakeWait(stream, event), action);
}

Status GpuRuntime::Join(Stream stream, bool after_others) {
  if (after_others) order_.NoteHandOver();
  return order_.Run(stream, OkStatus);
}

Status GpuRuntime::BeginCapture(Stream stream) {
  if (stream == nullptr) return Invalid("stream is null; the default stream cannot be captured");
  if (IsCapturing(stream)) return FailedPrecondition("stream is being captured already");
  return StatusOf(driver_.BeginCapture(stream), "begin the capture");
}

StatusOr<std::unique_ptr<Graph>> GpuRuntime::EndCapture(Stream stream) {
  if (!IsCapturing(stream)) return FailedPrecondition("stream is not being captured");
  Driver::Graph graph = nullptr;
  KVS_TRY(StatusOf(driver_.EndCapture(stream, &graph), "end the capture"));
  return std::make_unique<DriverGraph>(driver_, graph);
}

}  // namespace kvs::gpu
