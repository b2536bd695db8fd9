// Streams, events and graphs. Work runs only when the host waits for it, and then no more of it
// than must, so that a missing wait reads stale bytes or freed memory.
//
// The rules are CUDA's documented ones. HIP's add what its source does up to ROCm 7.2:
// - To wait for or query an event reads the stream that it was recorded on. That faults if the
//   stream is gone, and a stream's wait faults if it was the legacy handle.
// - A stream cannot wait for an event whose stream is being captured now, however old the event.
// - The end of a broken capture leaves the stream in it, until another begins there. If a forked
//   stream was not joined, none can begin, and to end it again faults.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <thread>
#include <vector>

#include "gpu/runtime/driver.h"
#include "gpu_emulator/random.h"

namespace kvs::emulator {

class Streams {
 public:
  using Handle = void*;
  using Result = gpu::DriverResult;
  using Work = std::function<void()>;

  Streams(Random* random, std::function<void(const char*)> fault)
      : random_(random), fault_(std::move(fault)) {}

  void FollowHip(bool hip) { hip_ = hip; }

  Handle CreateStream();
  void DestroyStream(Handle handle);
  Result Submit(Handle handle, Work work);
  Result Synchronize(Handle handle);
  void SynchronizeAll();

  Handle CreateEvent();
  void DestroyEvent(Handle handle) { events_.erase(handle); }
  Result Record(Handle event_handle, Handle stream_handle);
  Result MakeWait(Handle stream_handle, Handle event_handle);
  Result AwaitEvent(Handle handle);
  bool HasPassed(Handle handle);

  bool IsCapturing(Handle handle);
  uint64_t CaptureId(Handle handle);
  Result BeginCapture(Handle handle);
  Result EndCapture(Handle handle, Handle* graph);
  Result LaunchGraph(Handle graph, Handle handle);
  void DestroyGraph(Handle graph) { graphs_.erase(graph); }

  // A graph may free only the memory that it allocates. It keeps the addresses between launches,
  // and `release` runs when it is gone.
  void NoteCapturedAllocation(Handle handle, void* data);
  void NoteCapturedFree(Handle handle, void* data, Work release);

 private:
  struct Stream;
  // A stream, once it has run that many steps.
  struct Point {
    std::shared_ptr<Stream> stream;
    int64_t steps = 0;
  };
  struct Step {
    int64_t submitted;  // Counted over all streams.
    Point after;
    Work work;
  };
  struct Graph {
    ~Graph();

    std::vector<Work> work;
    std::vector<Work> releases;
  };
  struct Capture {
    uint64_t id = 0;
    Stream* origin = nullptr;
    std::shared_ptr<Graph> graph;
    std::set<void*> allocations;
    bool broken = false;
    bool ended = false;
    bool unjoined = false;
  };
  using Ancestors = std::set<size_t>;  // Indices into a graph's work.
  struct Stream {
    bool follows_default = false;  // It and the default stream wait for each other.
    std::shared_ptr<void> life = std::make_shared<char>();  // Until it is destroyed.
    std::deque<Step> pending;
    int64_t finished = 0;
    std::shared_ptr<Capture> capture;
    Ancestors ancestors;
  };
  struct Event {
    Point point;
    int queries = 0;
    std::shared_ptr<Capture> capture;
    Ancestors ancestors;
    std::weak_ptr<void> stream_life;
    bool on_legacy_handle = false;
  };

  // Null for an unknown handle.
  std::shared_ptr<Stream> Find(Handle handle);
  Event* FindEvent(Handle handle);
  // The same, for a wait or a query.
  Event* FollowEvent(Handle handle);
  // Finds a stream that is about to be used, and orders it with the default stream.
  Result Use(Handle handle, std::shared_ptr<Stream>* stream);
  void Push(const std::shared_ptr<Stream>& stream, Point after, Work work);
  static Point EndOf(const std::shared_ptr<Stream>& stream);
  static Result Break(Capture& capture, const char* why);
  void Await(const Point& point);
  static void RunTo(const Point& point);

  Random* random_;
  std::function<void(const char*)> fault_;
  bool hip_ = false;
  uint64_t captures_ = 0;
  int64_t submitted_ = 0;
  std::shared_ptr<Stream> default_ = std::make_shared<Stream>();
  std::map<std::thread::id, std::shared_ptr<Stream>> per_thread_;
  std::map<Handle, std::shared_ptr<Stream>> created_;
  std::vector<std::shared_ptr<Stream>> busy_;  // The one that was used last is last.
  std::map<Handle, std::unique_ptr<Event>> events_;
  std::map<Handle, std::shared_ptr<Graph>> graphs_;
};

}  // namespace kvs::emulator
