#include "gpu_emulator/streams.h"

#include <algorithm>

namespace kvs::emulator {
namespace {

using gpu::DriverResult;

constexpr uintptr_t kLegacyHandle = 1;
constexpr uintptr_t kPerThreadHandle = 2;
constexpr size_t kMostPendingSteps = 4096;
constexpr int kQueriesBeforePassing = 3;

constexpr DriverResult kNoSuchStream{DriverResult::kInvalid, "no such stream"};
constexpr DriverResult kNoSuchEvent{DriverResult::kInvalid, "no such event"};
constexpr DriverResult kAlreadyBroken{DriverResult::kCaptureBroken,
                                      "an earlier call broke the capture"};

}  // namespace

Streams::Graph::~Graph() {
  for (const Work& release : releases) release();
}

Streams::Handle Streams::CreateStream() {
  const auto stream = std::make_shared<Stream>();
  created_[stream.get()] = stream;
  return stream.get();
}

void Streams::DestroyStream(Handle handle) {
  if (const auto node = created_.extract(handle)) node.mapped()->life = nullptr;
}

DriverResult Streams::Submit(Handle handle, Work work) {
  std::shared_ptr<Stream> stream;
  if (const Result result = Use(handle, &stream); !result.ok()) return result;
  if (stream->capture == nullptr) {
    Push(stream, {}, std::move(work));
    if (stream->pending.size() > kMostPendingSteps) RunTo(EndOf(stream));
    return {};
  }
  std::vector<Work>& captured = stream->capture->graph->work;
  stream->ancestors.insert(captured.size());
  captured.push_back(std::move(work));
  return {};
}

DriverResult Streams::Synchronize(Handle handle) {
  std::shared_ptr<Stream> stream;
  if (const Result result = Use(handle, &stream); !result.ok()) return result;
  if (stream->capture != nullptr)
    return Break(*stream->capture, "a stream that is being captured cannot be waited for");
  Await(EndOf(stream));
  return {};
}

void Streams::SynchronizeAll() {
  for (; !busy_.empty(); busy_.pop_back()) RunTo(EndOf(busy_.back()));
}

Streams::Handle Streams::CreateEvent() {
  auto event = std::make_unique<Event>();
  Handle handle = event.get();
  events_[handle] = std::move(event);
  return handle;
}

DriverResult Streams::Record(Handle event_handle, Handle stream_handle) {
  Event* event = FindEvent(event_handle);
  if (event == nullptr) return kNoSuchEvent;
  std::shared_ptr<Stream> stream;
  if (const Result result = Use(stream_handle, &stream); !result.ok()) return result;
  thread_local const auto thread_life = std::make_shared<char>();
  const auto number = reinterpret_cast<uintptr_t>(stream_handle);
  *event = {.point = EndOf(stream),
            .capture = stream->capture,
            .ancestors = stream->ancestors,
            .stream_life = number == kPerThreadHandle ? thread_life : stream->life,
            .on_legacy_handle = number == kLegacyHandle};
  return {};
}

DriverResult Streams::MakeWait(Handle stream_handle, Handle event_handle) {
  const Event* event = FollowEvent(event_handle);
  if (event == nullptr) return kNoSuchEvent;
  std::shared_ptr<Stream> stream;
  if (const Result result = Use(stream_handle, &stream); !result.ok()) return result;
  if (event->point.stream == nullptr) return {};
  if (hip_ && event->on_legacy_handle)
    fault_("a stream waits for an event that was recorded on the legacy handle");
  if (const auto& now = event->point.stream->capture;
      hip_ && event->capture == nullptr && now != nullptr && !now->broken) {
    return {Result::kCaptureBroken, "the event's stream is being captured now"};
  }
  if (stream->capture != nullptr && stream->capture != event->capture)
    return Break(*stream->capture, "a capture cannot wait for an event from outside it");
  if (event->capture == nullptr) {
    Push(stream, event->point, nullptr);
    return {};
  }
  if (event->capture->ended) return {Result::kInvalid, "the event was recorded in a capture"};
  if (stream == default_) return Break(*event->capture, "the default stream cannot join a capture");
  stream->capture = event->capture;
  stream->ancestors.insert(event->ancestors.begin(), event->ancestors.end());
  return {};
}

DriverResult Streams::AwaitEvent(Handle handle) {
  const Event* event = FollowEvent(handle);
  if (event == nullptr) return kNoSuchEvent;
  if (event->capture != nullptr)
    return Break(*event->capture, "an event that was recorded in a capture cannot be waited for");
  if (event->point.stream != nullptr) Await(event->point);
  return {};
}

bool Streams::HasPassed(Handle handle) {
  Event* event = FollowEvent(handle);
  if (event == nullptr) return false;
  if (event->capture != nullptr) return Break(*event->capture, "").ok();
  if (event->point.stream == nullptr) return true;
  if (++event->queries > kQueriesBeforePassing) RunTo(event->point);
  return event->point.stream->finished >= event->point.steps;
}

bool Streams::IsCapturing(Handle handle) {
  const std::shared_ptr<Stream> stream = Find(handle);
  return stream != nullptr && stream->capture != nullptr;
}

uint64_t Streams::CaptureId(Handle handle) {
  if (!IsCapturing(handle)) return 0;
  const Capture& capture = *Find(handle)->capture;
  return capture.broken ? 0 : capture.id;
}

DriverResult Streams::BeginCapture(Handle handle) {
  const std::shared_ptr<Stream> stream = Find(handle);
  if (stream == nullptr) return kNoSuchStream;
  if (stream == default_) return {Result::kCaptureBroken, "the default stream cannot be captured"};
  if (stream->capture != nullptr && (!stream->capture->ended || stream->capture->unjoined))
    return {Result::kInvalid, "the stream is being captured already"};
  stream->capture = std::make_shared<Capture>();
  stream->capture->id = ++captures_;
  stream->capture->origin = stream.get();
  stream->capture->graph = std::make_shared<Graph>();
  return {};
}

DriverResult Streams::EndCapture(Handle handle, Handle* graph) {
  const std::shared_ptr<Stream> origin = Find(handle);
  if (origin == nullptr) return kNoSuchStream;
  const std::shared_ptr<Capture> capture = origin->capture;
  if (capture == nullptr) return {Result::kInvalid, "the stream is not being captured"};
  if (capture->origin != origin.get())
    return Break(*capture, "a capture must end on the stream that began it");
  if (capture->ended) {
    fault_("a capture is ended again, after its end failed");
    return kAlreadyBroken;
  }
  const bool joined = origin->ancestors.size() == capture->graph->work.size();
  const auto leave = [&](Stream& stream) {
    if (stream.capture != capture) return;
    stream.capture = nullptr;
    stream.ancestors.clear();
  };
  for (const auto& [unused, stream] : created_) leave(*stream);
  for (const auto& [unused, stream] : per_thread_) leave(*stream);
  capture->ended = true;
  const std::shared_ptr<Graph> captured = std::move(capture->graph);
  capture->unjoined = !capture->broken && !joined;
  if (hip_ && (capture->broken || !joined)) origin->capture = capture;
  if (capture->broken) return kAlreadyBroken;
  if (!joined) return Break(*capture, "a stream that joined the capture was not waited for");
  *graph = captured.get();
  graphs_[*graph] = captured;
  return {};
}

DriverResult Streams::LaunchGraph(Handle graph, Handle handle) {
  const auto found = graphs_.find(graph);
  if (found == graphs_.end()) return {Result::kInvalid, "no such graph"};
  if (IsCapturing(handle))
    return Break(*Find(handle)->capture, "a graph cannot be launched in a capture");
  return Submit(handle, [launched = found->second] {
    for (const Work& work : launched->work) work();
  });
}

void Streams::NoteCapturedAllocation(Handle handle, void* data) {
  Find(handle)->capture->allocations.insert(data);
}

void Streams::NoteCapturedFree(Handle handle, void* data, Work release) {
  Capture& capture = *Find(handle)->capture;
  if (capture.allocations.erase(data) == 0) {
    capture.broken = true;
    return;
  }
  capture.graph->releases.push_back(std::move(release));
}

std::shared_ptr<Streams::Stream> Streams::Find(Handle handle) {
  const auto number = reinterpret_cast<uintptr_t>(handle);
  if (number <= kLegacyHandle) return default_;
  if (number == kPerThreadHandle) {
    std::shared_ptr<Stream>& stream = per_thread_[std::this_thread::get_id()];
    if (stream == nullptr) stream = std::make_shared<Stream>();
    stream->follows_default = true;
    return stream;
  }
  const auto found = created_.find(handle);
  return found == created_.end() ? nullptr : found->second;
}

Streams::Event* Streams::FindEvent(Handle handle) {
  const auto found = events_.find(handle);
  return found == events_.end() ? nullptr : found->second.get();
}

Streams::Event* Streams::FollowEvent(Handle handle) {
  Event* event = FindEvent(handle);
  if (hip_ && event != nullptr && event->point.stream != nullptr && event->stream_life.expired())
    fault_("an event is used after the stream that it was recorded on was destroyed");
  return event;
}

DriverResult Streams::Use(Handle handle, std::shared_ptr<Stream>* stream) {
  *stream = Find(handle);
  if (*stream == nullptr) return kNoSuchStream;
  if ((*stream)->capture != nullptr) return (*stream)->capture->broken ? kAlreadyBroken : Result{};
  if ((*stream)->follows_default && !default_->pending.empty())
    Push(*stream, EndOf(default_), nullptr);
  if (*stream != default_) return {};
  for (const auto& [unused, other] : per_thread_) {
    if (other->capture != nullptr)
      return Break(*other->capture, "the default stream would wait for one that is being captured");
    if (!other->pending.empty()) Push(default_, EndOf(other), nullptr);
  }
  return {};
}

void Streams::Push(const std::shared_ptr<Stream>& stream, Point after, Work work) {
  stream->pending.push_back({++submitted_, std::move(after), std::move(work)});
  std::erase_if(busy_,
                [&](const auto& other) { return other == stream || other->pending.empty(); });
  busy_.push_back(stream);
}

Streams::Point Streams::EndOf(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->finished + std::ssize(stream->pending)};
}

DriverResult Streams::Break(Capture& capture, const char* why) {
  capture.broken = true;
  return {Result::kCaptureBroken, why};
}

// Half of the time, other streams' later work overtakes what is waited for.
void Streams::Await(const Point& point) {
  if (point.stream->finished >= point.steps) return;
  const int64_t oldest = point.stream->pending.front().submitted;
  for (const std::shared_ptr<Stream>& other : busy_) {
    if (other != point.stream && !other->pending.empty() &&
        other->pending.front().submitted > oldest && random_->Below(2) == 0) {
      RunTo(EndOf(other));
    }
  }
  RunTo(point);
}

void Streams::RunTo(const Point& point) {
  Stream& stream = *point.stream;
  while (stream.finished < point.steps) {
    if (stream.pending.front().after.stream != nullptr) RunTo(stream.pending.front().after);
    if (stream.pending.front().work) stream.pending.front().work();
    stream.pending.pop_front();
    ++stream.finished;
  }
}

}  // namespace kvs::emulator
