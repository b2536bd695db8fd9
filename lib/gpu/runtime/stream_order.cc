#include "gpu/runtime/stream_order.h"

#include "absl/cleanup/cleanup.h"

namespace kvs::gpu {
namespace {

constexpr char kOrdering[] = "order the streams";

}  // namespace

StreamOrder::~StreamOrder() {
  if (handed_over_ != nullptr) gpu_.driver().DestroyEvent(handed_over_);
}

// Every call waits: a handle that has waited before may now be another stream's.
Status StreamOrder::AwaitHandOvers(Stream stream) {
  Driver& driver = gpu_.driver();
  const std::lock_guard lock(mutex_);
  if (handed_over_ == nullptr) KVS_TRY(StatusOf(driver.CreateEvent(&handed_over_), kOrdering));
  if (const uint64_t hand_overs = hand_overs_; hand_overs != hand_overs_recorded_) {
    KVS_TRY(StatusOf(driver.Record(handed_over_, gpu_.own_stream()), kOrdering));
    hand_overs_recorded_ = hand_overs;
  }
  return StatusOf(driver.MakeWait(stream, handed_over_), kOrdering);
}

Status StreamOrder::Run(Stream stream, absl::FunctionRef<Status()> work) {
  KVS_TRY(AwaitHandOvers(stream));
  Status status;
  DriverResult followed;
  {
    const absl::Cleanup leave = [&] { followed = gpu_.Order(stream, gpu_.own_stream()); };
    status = work();
  }
  return status.ok() ? StatusOf(followed, kOrdering) : status;
}

Status StreamOrder::RunAsBarrier(absl::FunctionRef<Status()> work) {
  const absl::Cleanup hand_over = [this] { NoteHandOver(); };
  return work();
}

// A device that has failed runs nothing more.
void StreamOrder::Drain() noexcept {
  static_cast<void>(gpu_.driver().Synchronize(gpu_.own_stream()));
}

}  // namespace kvs::gpu
