// A GPU's copies, streams and graphs.
#pragma once

#include <array>
#include <map>
#include <mutex>
#include <thread>

#include "backend/runtime.h"
#include "gpu/runtime/stream_order.h"

namespace kvs::gpu {

class GpuRuntime final : public Runtime {
 public:
  GpuRuntime(const Gpu& gpu, StreamOrder& order)
      : gpu_(gpu), driver_(gpu.driver()), order_(order) {}
  GpuRuntime(const GpuRuntime&) = delete;
  GpuRuntime& operator=(const GpuRuntime&) = delete;
  ~GpuRuntime() override;

  bool MayReach(const void* address) const override { return driver_.MayReach(address); }
  StatusOr<MemoryInfo> Memory() const override;
  StatusOr<std::shared_ptr<void>> AllocateForCaller(int64_t bytes) override;

  Status PrepareCopies(int64_t bytes) override;
  Status CopyToDevice(const void* host, int64_t bytes, void* to, Stream stream) override;
  Status CopyToHost(const void* from, int64_t bytes, void* host, Stream stream) override;
  Status CopyOnDevice(const void* from, int64_t bytes, void* to, Stream stream) override;
  Status Scatter(std::span<const RowCopy> copies, Stream stream) override;

  StatusOr<Stream> CreateStream() override;
  void DestroyStream(Stream stream) override { driver_.DestroyStream(stream); }
  Status Synchronize(Stream stream) override;
  Status Wait(Stream earlier, Stream stream) override;
  Status Check(Stream stream) override { return gpu_.TakeFaults(stream); }
  Status Join(Stream stream, bool after_others) override;

  bool IsCapturing(Stream stream) const override { return driver_.IsCapturing(stream); }
  Status BeginCapture(Stream stream) override;
  StatusOr<std::unique_ptr<Graph>> EndCapture(Stream stream) override;

 private:
  // A pinned staging buffer for copies to the device. It is busy until its event has passed.
  struct Stage {
    void* data = nullptr;
    Driver::Event event = nullptr;
  };

  // A stream's handle, and the thread too if that tells which stream it is.
  using StreamKey = std::pair<Stream, std::thread::id>;

  static StreamKey KeyOf(Stream stream) {
    return {stream, IsPerThread(stream) ? std::this_thread::get_id() : std::thread::id()};
  }
  // Takes all the stages at once, so that a copy cannot run out of memory part-way.
  Status MakeStages();
  Status CopyThroughStage(const void* host, int64_t bytes, void* to, Stream stream);
  // Whether the stream works again, after the end of a capture has failed.
  bool LeaveBrokenCapture(Stream stream);

  const Gpu& gpu_;
  Driver& driver_;
  StreamOrder& order_;
  std::mutex stage_mutex_;
  std::array<Stage, 4> stages_;
  size_t stages_used_ = 0;
  Stream stage_relay_ = nullptr;  // Follows the copies, and takes the stages' events.
  std::mutex capture_mutex_;
  std::map<StreamKey, uint64_t> captures_;  // The ids of those that BeginCapture began.
};

}  // namespace kvs::gpu
