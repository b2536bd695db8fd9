#include "gpu/runtime/gpu_runtime.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "gpu/runtime/queue.h"
#include "gpu/runtime/upload_params.h"

namespace kvs::gpu {
namespace {

constexpr int64_t kStageBytes = int64_t{2} << 20;
constexpr int64_t kMostCapturedBytes = 65536;

bool FitsOneLaunch(int64_t bytes) { return bytes / 4 <= UploadParams::kMostWords; }

class DriverGraph final : public Graph {
 public:
  DriverGraph(const Gpu& gpu, uint64_t capture) : gpu_(gpu), capture_(capture) {}
  DriverGraph(DriverGraph&& other) noexcept
      : gpu_(other.gpu_),
        capture_(std::exchange(other.capture_, 0)),
        graph_(std::exchange(other.graph_, nullptr)) {}
  DriverGraph& operator=(const DriverGraph&) = delete;
  ~DriverGraph() override {
    if (graph_ != nullptr) gpu_.driver().DestroyGraph(graph_);
    gpu_.FreeCaptured(capture_);
  }

  Status EndCapture(Stream stream) {
    return StatusOf(gpu_.driver().EndCapture(stream, &graph_), "end the capture");
  }

  // CUDA would break the capture, and HIP would run the graph at once.
  Status Launch(Stream stream) override {
    if (gpu_.driver().IsCapturing(stream))
      return FailedPrecondition("stream is being captured, so it cannot launch a graph");
    return StatusOf(gpu_.driver().LaunchGraph(graph_, stream), "launch the graph");
  }

 private:
  const Gpu& gpu_;
  uint64_t capture_;
  Driver::Graph graph_ = nullptr;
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
  if (stage_relay_ != nullptr) driver_.DestroyStream(stage_relay_);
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

Status GpuRuntime::MakeStages() {
  const char* action = "take pinned memory for copies to the device";
  const std::lock_guard lock(stage_mutex_);
  if (stage_relay_ == nullptr) KVS_TRY(StatusOf(driver_.CreateStream(&stage_relay_), action));
  for (Stage& stage : stages_) {
    if (stage.event == nullptr) KVS_TRY(StatusOf(driver_.CreateEvent(&stage.event), action));
    if (stage.data == nullptr)
      KVS_TRY(StatusOf(driver_.AllocatePinned(kStageBytes, &stage.data), action));
  }
  return OkStatus();
}

Status GpuRuntime::PrepareCopies(int64_t bytes) {
  return FitsOneLaunch(bytes) ? OkStatus() : MakeStages();
}

Status GpuRuntime::CopyThroughStage(const void* host, int64_t bytes, void* to, Stream stream) {
  const char* action = "copy to the device";
  KVS_TRY(MakeStages());
  const std::lock_guard lock(stage_mutex_);
  const Stage& stage = stages_[stages_used_++ % stages_.size()];
  KVS_TRY(StatusOf(driver_.AwaitEvent(stage.event), action));
  std::memcpy(stage.data, host, bytes);
  KVS_TRY(StatusOf(driver_.Copy(to, stage.data, bytes, stream), action));
  KVS_TRY(StatusOf(gpu_.Order(stream, stage_relay_), action));
  return StatusOf(driver_.Record(stage.event, stage_relay_), action);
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
  if (capturing || (whole_words && FitsOneLaunch(bytes)))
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

Status GpuRuntime::Scatter(std::span<const RowCopy> copies, Stream stream) {
  while (!copies.empty()) {
    const int64_t count = std::min<int64_t>(std::ssize(copies), ScatterParams::kMostCopies);
    ScatterParams params{};
    int64_t blocks = 0;
    for (int64_t at = 0; at < count; ++at) {
      const RowCopy& copy = copies[at];
      params.copies[at] = {static_cast<const uint32_t*>(copy.from), static_cast<uint32_t*>(copy.to),
                           copy.rows * copy.row_bytes / 4, copy.row_bytes / 4, copy.to_stride / 4};
      blocks =
          std::max(blocks, CeilDiv(params.copies[at].words, int64_t{4} * ScatterParams::kThreads));
    }
    KVS_TRY(Queue(gpu_, stream).Launch(params, {std::min(blocks, gpu_.info().processors), count}));
    copies = copies.subspan(count);
  }
  return OkStatus();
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
  return StatusOf(gpu_.Order(earlier, stream), "order the streams");
}

Status GpuRuntime::Join(Stream stream, bool after_others) {
  if (after_others) order_.NoteHandOver();
  return order_.Run(stream, OkStatus);
}

Status GpuRuntime::BeginCapture(Stream stream) {
  if (stream == nullptr) return Invalid("stream is null; the default stream cannot be captured");
  if (IsCapturing(stream)) return FailedPrecondition("stream is being captured already");
  const std::lock_guard lock(capture_mutex_);
  uint64_t& capture = captures_[KeyOf(stream)];
  if (const DriverResult result = driver_.BeginCapture(stream); !result.ok()) {
    captures_.erase(KeyOf(stream));
    return StatusOf(result, "begin the capture");
  }
  capture = driver_.CaptureId(stream);
  return OkStatus();
}

// Ending an empty capture resets the stream. None can begin if a forked stream was not joined.
bool GpuRuntime::LeaveBrokenCapture(Stream stream) {
  if (IsCapturing(stream) && driver_.BeginCapture(stream).ok())
    DriverGraph(gpu_, 0).EndCapture(stream).IgnoreError();
  return !IsCapturing(stream);
}

StatusOr<std::unique_ptr<Graph>> GpuRuntime::EndCapture(Stream stream) {
  std::unique_lock lock(capture_mutex_);
  const auto begun = captures_.extract(KeyOf(stream));
  lock.unlock();
  // HIP crashes if a capture whose end has failed is ended again.
  if (begun.empty() || !IsCapturing(stream))
    return FailedPrecondition("stream is not being captured by this context's kvs_graph_begin");
  DriverGraph ended(gpu_, begun.mapped());
  const Status status = ended.EndCapture(stream);
  if (status.ok()) return std::make_unique<DriverGraph>(std::move(ended));
  if (LeaveBrokenCapture(stream)) return status;
  return FailedPrecondition("%s; the runtime keeps the stream in that capture, so destroy it",
                            status.message());
}

}  // namespace kvs::gpu
