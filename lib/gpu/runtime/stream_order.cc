#include "gpu/runtime/stream_order.h"

#include <algorithm>

namespace kvs::gpu {
namespace {

// Past this many streams, the idle ones, which may have been destroyed, are forgotten.
constexpr size_t kUsualStreams = 32;

// cudaStreamPerThread or hipStreamPerThread: one handle, but another stream in each thread.
bool IsPerThread(Stream stream) { return reinterpret_cast<uintptr_t>(stream) == 2; }

}  // namespace

StreamOrder::StreamOrder(const Gpu& gpu) : gpu_(gpu) { states_.reserve(kUsualStreams + 1); }

StreamOrder::~StreamOrder() {
  for (const StreamState& state : states_) gpu_.driver().DestroyEvent(state.event);
}

StatusOr<StreamOrder::StreamState*> StreamOrder::StateOf(Stream stream) {
  const auto found = std::ranges::find(states_, stream, &StreamState::stream);
  if (found != states_.end()) return &*found;
  Driver& driver = gpu_.driver();
  if (states_.size() >= kUsualStreams) {
    std::erase_if(states_, [&](const StreamState& state) {
      if (state.calls > 0 || state.stream == gpu_.own_stream() || !driver.HasPassed(state.event))
        return false;
      driver.DestroyEvent(state.event);
      return true;
    });
  }
  states_.reserve(states_.size() + 1);
  Driver::Event event = nullptr;
  KVS_TRY(StatusOf(driver.CreateEvent(&event), "make an event"));
  return &states_.emplace_back(StreamState{stream, event});
}

Status StreamOrder::Enter(Stream stream) {
  const std::lock_guard lock(mutex_);
  KVS_ASSIGN(StreamState * own, StateOf(stream));
  const uint64_t hand_overs = hand_overs_;
  const bool after_others = own->hand_overs_seen != hand_overs || IsPerThread(stream);
  // Its own event too: the handle may have been that of a destroyed stream, whose work still runs.
  for (const StreamState& state : states_) {
    if (after_others || &state == own)
      KVS_TRY(StatusOf(gpu_.driver().MakeWait(stream, state.event), "order the streams"));
  }
  own->hand_overs_seen = hand_overs;
  ++own->calls;
  return OkStatus();
}

Status StreamOrder::Leave(Stream stream) {
  const std::lock_guard lock(mutex_);
  StreamState& own = *std::ranges::find(states_, stream, &StreamState::stream);
  --own.calls;
  // Other threads share this event, so it must still cover their work once it is recorded again.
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

Status StreamOrder::RunAsBarrier(absl::FunctionRef<Status()> work) {
  NoteHandOver();
  Status status = Run(gpu_.own_stream(), work);
  NoteHandOver();
  return status;
}

void StreamOrder::Drain() noexcept {
  const std::lock_guard lock(mutex_);
  // A device that has failed runs nothing more.
  for (const StreamState& state : states_) static_cast<void>(gpu_.driver().AwaitEvent(state.event));
}

}  // namespace kvs::gpu
