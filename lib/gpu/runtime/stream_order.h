// Orders the streams that use caches and indexes, without making the host wait.
//
// The GPU's own stream follows each call's work. When memory changes hands (a page is released, a
// table rewritten or freed), later calls wait for that stream as it then stands. So a page is
// reused only after its readers, and nothing here outlasts a call on the caller's stream.
#pragma once

#include <atomic>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "gpu/runtime/gpu.h"

namespace kvs::gpu {

class StreamOrder {
 public:
  explicit StreamOrder(const Gpu& gpu) : gpu_(gpu) {}
  StreamOrder(const StreamOrder&) = delete;
  StreamOrder& operator=(const StreamOrder&) = delete;
  ~StreamOrder();

  void NoteHandOver() noexcept { ++hand_overs_; }

  // `work` queues kernels on a stream that is not being captured.
  Status Run(Stream stream, absl::FunctionRef<Status()> work);
  // `work` queues them on the GPU's own stream: after all the work so far, and before all that
  // follows.
  Status RunAsBarrier(absl::FunctionRef<Status()> work);
  // Makes the host wait for all the work so far.
  void Drain() noexcept;

 private:
  Status AwaitHandOvers(Stream stream);

  const Gpu& gpu_;
  std::atomic<uint64_t> hand_overs_{0};
  std::mutex mutex_;
  Driver::Event handed_over_ = nullptr;
  uint64_t hand_overs_recorded_ = 0;
};

}  // namespace kvs::gpu
