// Orders the streams that use caches and indexes, without making the host wait.
//
// Each stream has an event after its latest such work. When memory changes hands (a page is
// released, a table rewritten or freed), a stream's next such work waits for all the others'
// events. So a page is reused only after its readers, and one stream alone is never held up.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "absl/functional/function_ref.h"
#include "gpu/runtime/gpu.h"

namespace kvs::gpu {

class StreamOrder {
 public:
  explicit StreamOrder(const Gpu& gpu);
  StreamOrder(const StreamOrder&) = delete;
  StreamOrder& operator=(const StreamOrder&) = delete;
  ~StreamOrder();

  void NoteHandOver() noexcept { ++hand_overs_; }

  // `work` queues kernels on a stream that is not being captured.
  Status Run(Stream stream, absl::FunctionRef<Status()> work);
  // Runs it on the GPU's own stream: after all the work so far, and before all that follows.
  Status RunAsBarrier(absl::FunctionRef<Status()> work);
  // Makes the host wait for all the work so far.
  void Drain() noexcept;

 private:
  struct StreamState {
    Stream stream;
    Driver::Event event;
    uint64_t hand_overs_seen = 0;
    int calls = 0;  // In progress.
  };

  StatusOr<StreamState*> StateOf(Stream stream);
  Status Enter(Stream stream);
  Status Leave(Stream stream);

  const Gpu& gpu_;
  std::atomic<uint64_t> hand_overs_{1};
  std::mutex mutex_;
  std::vector<StreamState> states_;
};

}  // namespace kvs::gpu
