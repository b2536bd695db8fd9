#include "gpu/runtime/stream_order.h"

#include <algorithm>

namespace kvs::gpu {
namespace {

// Past this, the lanes of idle streams, which may have been destroyed, are dropped.
constexpr size_t kUsualLanes = 32;

// Both vendors give this handle to a stream that is another one in each thread.
bool IsPerThread(Stream stream) { return reinterpret_cast<uintptr_t>(stream) == 2; }

}  // namespace

StreamOrder::StreamOrder(const Gpu& gpu) : gpu_(gpu) { lanes_.reserve(kUsualLanes + 1); }

StreamOrder::~StreamOrder() {
  for (const Lane& lane : lanes_) gpu_.driver().DestroyEvent(lane.event);
}

StatusOr<StreamOrder::Lane*> StreamOrder::LaneOf(Stream stream) {
  const auto found = std::ranges::find(lanes_, stream, &Lane::stream);
  if (found != lanes_.end()) return &*found;
  Driver& driver = gpu_.driver();
  if (lanes_.size() >= kUsualLanes) {
    std::erase_if(lanes_, [&](const Lane& lane) {
      if (lane.calls > 0 || lane.stream == gpu_.own_stream() || !driver.HasPassed(lane.event))
        return false;
      driver.DestroyEvent(lane.event);
      return true;
    });
  }
  lanes_.reserve(lanes_.size() + 1);
  Driver::Event event = nullptr;
  KVS_TRY(StatusOf(driver.CreateEvent(&event), "make an event"));
  return &lanes_.emplace_back(Lane{stream, event});
}

Status StreamOrder::Enter(Stream stream) {
  const std::lock_guard lock(mutex_);
  KVS_ASSIGN(Lane * own, LaneOf(stream));
  const uint64_t hand_overs = hand_overs_;
  const bool after_others = own->hand_overs_seen != hand_overs || IsPerThread(stream);
  // Its own event too: the handle may have been that of a destroyed stream, whose work still runs.
  for (const Lane& lane : lanes_) {
    if (after_others || &lane == own)
      KVS_TRY(StatusOf(gpu_.driver().MakeWait(stream, lane.event), "order the streams"));
  }
  own->hand_overs_seen = hand_overs;
  ++own->calls;
  return OkStatus();
}

Status StreamOrder::Leave(Stream stream) {
  const std::lock_guard lock(mutex_);
  Lane& own = *std::ranges::find(lanes_, stream, &Lane::stream);
  --own.calls;
  // The event must go on standing for any other thread's work.
  if (IsPerThread(stream))
    KVS_TRY(StatusOf(gpu_.driver().MakeWait(stream, own.event), "order the streams"));
  return StatusOf(gpu_.driver().Record(own.event, stream), "order the streams");
}

Status StreamOrder::Run(Stream stream, absl::FunctionRef<Status()> work) {
  KVS_TRY(Enter(stream));
  Status status;
  try {
    status = work();
  } catch (...) {
    Leave(stream).IgnoreError();
    throw;
  }
  status.Update(Leave(stream));
  return status;
}

Status StreamOrder::Interpose(absl::FunctionRef<Status()> work) {
  NoteHandOver();
  Status status = Run(gpu_.own_stream(), work);
  NoteHandOver();
  return status;
}

void StreamOrder::Drain() noexcept {
  const std::lock_guard lock(mutex_);
  // A device that has failed runs nothing more.
  for (const Lane& lane : lanes_) static_cast<void>(gpu_.driver().AwaitEvent(lane.event));
}

}  // namespace kvs::gpu
