// The calls that both runtimes have, but for the prefix.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <utility>

#include "gpu/mocks/mock.h"
#include "gpu/primitives/listed.h"
#include "gpu_emulator/device.h"

namespace kvs::mock {
namespace {

using Mode = KVS_RUNTIME(StreamCaptureMode);
using VendorEvent = KVS_RUNTIME(Event_t);
// A graph and its executable form share the recorded work.
using SharedGraph = std::shared_ptr<void>;

constexpr Mode kGlobal = KVS_RUNTIME(StreamCaptureModeGlobal);
constexpr Mode kRelaxed = KVS_RUNTIME(StreamCaptureModeRelaxed);

struct StrictCapture {
  gpu::Driver* hardware;
  Mode mode;
  std::thread::id thread;
};

thread_local Error last_error = kSuccess;
thread_local char last_text[1024];
thread_local Mode thread_mode = kGlobal;

// Those that are not relaxed. It is never destroyed, since static objects may still make calls.
std::map<VendorStream, StrictCapture>& StrictCaptures() {
  static auto* const captures = new std::map<VendorStream, StrictCapture>;
  return *captures;
}

gpu::DriverResult Done() { return {}; }

}  // namespace

Machine machine;

std::unique_lock<std::mutex> Lock() {
  static std::mutex mutex;
  return std::unique_lock(mutex);
}

int DeviceCount() {
  emulator::Settings settings;
  if (!emulator::ReadSettings(kLayout, &settings).empty()) std::abort();
  return settings.devices;
}

gpu::Driver& Hardware(int device) {
  static std::mutex mutex;
  static auto& opened = *new std::map<int, gpu::Driver*>;
  const std::lock_guard lock(mutex);
  gpu::Driver*& driver = opened[device];
  if (driver == nullptr &&
      !emulator::OpenDevice(kLayout, gpu::listed_kernels, device, &driver).ok())
    std::abort();
  return *driver;
}

gpu::Driver& Hardware() {
  current_device = std::max(current_device, 0);
  return Hardware(current_device);
}

Error Return(Error error) {
  if (error == kSuccess) return error;
  std::snprintf(last_text, sizeof(last_text), "the mock runtime's error %d", error);
  return last_error = error;
}

Error Return(gpu::DriverResult result) {
  constexpr Error kErrors[] = {
      kSuccess,      KVS_RUNTIME(ErrorMemoryAllocation),         KVS_RUNTIME(ErrorNotSupported),
      kInvalidValue, KVS_RUNTIME(ErrorStreamCaptureInvalidated), KVS_RUNTIME(ErrorIllegalAddress)};
  if (result.ok()) return kSuccess;
  std::snprintf(last_text, sizeof(last_text), "%s", result.text);
  return last_error = kErrors[result.kind];
}

Error Unsafe(const std::function<gpu::DriverResult()>& call) {
  bool forbidden = false;
  for (const auto lock = Lock(); const auto& [stream, capture] : StrictCaptures()) {
    const bool own = capture.thread == std::this_thread::get_id();
    if (thread_mode == kRelaxed || !(own || (capture.mode == kGlobal && thread_mode == kGlobal)))
      continue;
    static_cast<void>(capture.hardware->Synchronize(stream));  // Breaks it.
    forbidden = true;
  }
  return forbidden ? Return(KVS_RUNTIME(ErrorStreamCaptureUnsupported)) : Return(call());
}

const gpu::Kernel* KernelAt(const void* entry) {
  const gpu::Kernel* kernel = Hardware().kernels();
  while (kernel != nullptr && kernel->entry != entry) kernel = kernel->next;
  return kernel;
}

Error Launch(const void* entry, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
             VendorStream stream) {
  const gpu::Kernel* kernel = KernelAt(entry);
  if (kernel == nullptr) return Return(KVS_RUNTIME(ErrorInvalidDeviceFunction));
  if (static_cast<int>(block.x) != kernel->threads || block.y != 1 || block.z != 1)
    return Return(KVS_RUNTIME(ErrorInvalidConfiguration));
  return Return(Hardware().Launch(*kernel, arguments[0], {grid.x, grid.y, grid.z},
                                  static_cast<int64_t>(shared_bytes), stream));
}

Error AllocatePinned(void** data, size_t bytes) {
  return Unsafe([&] { return Hardware().AllocatePinned(static_cast<int64_t>(bytes), data); });
}

Error FreePinned(void* data) {
  return Unsafe([&] { return Hardware().FreePinned(data), Done(); });
}

int OwnerOf(const void* address) {
  int device = DeviceCount() - 1;
  while (device >= 0 && !Hardware(device).MayReach(address)) --device;
  return device;
}

Error CaptureInfo(VendorStream stream, KVS_RUNTIME(StreamCaptureStatus) * status,
                  unsigned long long* id) {  // NOLINT(google-runtime-int)
  const uint64_t capture = Hardware().CaptureId(stream);
  if (capture != 0) *id = capture;
  *status = capture != 0                     ? KVS_RUNTIME(StreamCaptureStatusActive)
            : Hardware().IsCapturing(stream) ? KVS_RUNTIME(StreamCaptureStatusInvalidated)
                                             : KVS_RUNTIME(StreamCaptureStatusNone);
  return kSuccess;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,google-runtime-int)
extern "C" {

Error KVS_RUNTIME(GetLastError)() { return std::exchange(last_error, kSuccess); }
const char* KVS_RUNTIME(GetErrorString)(Error /*error*/) { return last_text; }
const char* KVS_RUNTIME(GetErrorName)(Error /*error*/) { return "mock"; }

Error KVS_RUNTIME(GetDeviceCount)(int* count) {
  if (machine.start_error != kSuccess) return Return(machine.start_error);
  *count = DeviceCount();
  return *count > 0 ? kSuccess : Return(KVS_RUNTIME(ErrorNoDevice));
}

Error KVS_RUNTIME(ThreadExchangeStreamCaptureMode)(Mode* mode) {
  std::swap(*mode, thread_mode);
  return kSuccess;
}

Error KVS_RUNTIME(Malloc)(void** data, size_t bytes) {
  return Unsafe([&] { return Hardware().Allocate(static_cast<int64_t>(bytes), data); });
}
Error KVS_RUNTIME(Free)(void* data) {
  return Unsafe([&] { return Hardware().Free(data), Done(); });
}
Error KVS_RUNTIME(MemGetInfo)(size_t* free_bytes, size_t* total_bytes) {
  int64_t unused = 0;
  int64_t total = 0;
  const Error error = Return(Hardware().MemoryInfo(&unused, &total));
  *free_bytes = unused;
  *total_bytes = total;
  return error;
}
Error KVS_RUNTIME(MemcpyAsync)(void* to, const void* from, size_t bytes,
                               KVS_RUNTIME(MemcpyKind) kind, VendorStream stream) {
  if (kind != KVS_RUNTIME(MemcpyDefault)) return Return(kInvalidValue);
  return Return(Hardware().Copy(to, from, static_cast<int64_t>(bytes), stream));
}

// A pool's handle is its device. AMD's cards say that they have pools, and then fail.
Error KVS_RUNTIME(MemPoolCreate)(KVS_RUNTIME(MemPool_t) * pool,
                                 const KVS_RUNTIME(MemPoolProps) * kind) {
  gpu::Driver& hardware = Hardware(kind->location.id);
  if (!hardware.properties().has_pools) return Return(KVS_RUNTIME(ErrorMemoryAllocation));
  if (kind->allocType != KVS_RUNTIME(MemAllocationTypePinned) ||
      kind->location.type != KVS_RUNTIME(MemLocationTypeDevice)) {
    return Return(kInvalidValue);
  }
  *pool = reinterpret_cast<KVS_RUNTIME(MemPool_t)>(&hardware);
  return kSuccess;
}
Error KVS_RUNTIME(MemPoolSetAttribute)(KVS_RUNTIME(MemPool_t) pool,
                                       KVS_RUNTIME(MemPoolAttr) /*attribute*/, void* value) {
  return Return(pool != nullptr && value != nullptr ? kSuccess : kInvalidValue);
}
Error KVS_RUNTIME(MemPoolTrimTo)(KVS_RUNTIME(MemPool_t) pool, size_t /*kept*/) {
  return pool != nullptr ? Unsafe(Done) : Return(kInvalidValue);
}
Error KVS_RUNTIME(MallocFromPoolAsync)(void** data, size_t bytes, KVS_RUNTIME(MemPool_t) pool,
                                       VendorStream stream) {
  if (pool == nullptr) return Return(kInvalidValue);
  const auto allocate = [&] {
    return reinterpret_cast<gpu::Driver*>(pool)->AllocateOn(stream, static_cast<int64_t>(bytes),
                                                            data);
  };
  return Hardware().IsCapturing(stream) ? Return(allocate()) : Unsafe(allocate);
}
Error KVS_RUNTIME(FreeAsync)(void* data, VendorStream stream) {
  const auto release = [&] { return Hardware().FreeOn(stream, data), Done(); };
  return Hardware().IsCapturing(stream) ? Return(release()) : Unsafe(release);
}

Error KVS_RUNTIME(StreamCreateWithFlags)(VendorStream* stream, unsigned flags) {
  if (flags != KVS_RUNTIME(StreamNonBlocking)) return Return(KVS_RUNTIME(ErrorNotSupported));
  return Return(Hardware().CreateStream(reinterpret_cast<void**>(stream)));
}
Error KVS_RUNTIME(StreamDestroy)(VendorStream stream) {
  Hardware().DestroyStream(stream);
  return kSuccess;
}
Error KVS_RUNTIME(StreamSynchronize)(VendorStream stream) {
  return Unsafe([&] { return Hardware().Synchronize(stream); });
}
Error KVS_RUNTIME(StreamWaitEvent)(VendorStream stream, VendorEvent event, unsigned flags) {
  return flags == 0 ? Return(Hardware().MakeWait(stream, event)) : Return(kInvalidValue);
}

Error KVS_RUNTIME(EventCreateWithFlags)(VendorEvent* event, unsigned /*flags*/) {
  return Return(Hardware().CreateEvent(reinterpret_cast<void**>(event)));
}
Error KVS_RUNTIME(EventDestroy)(VendorEvent event) {
  Hardware().DestroyEvent(event);
  return kSuccess;
}
Error KVS_RUNTIME(EventRecord)(VendorEvent event, VendorStream stream) {
  return Return(Hardware().Record(event, stream));
}
Error KVS_RUNTIME(EventSynchronize)(VendorEvent event) {
  return Unsafe([&] { return Hardware().AwaitEvent(event); });
}
Error KVS_RUNTIME(EventQuery)(VendorEvent event) {
  if (machine.query_error != kSuccess) return Return(machine.query_error);
  if (const Error error = Unsafe(Done)) return error;
  return Hardware().HasPassed(event) ? kSuccess : Return(KVS_RUNTIME(ErrorNotReady));
}

Error KVS_RUNTIME(StreamIsCapturing)(VendorStream stream,
                                     KVS_RUNTIME(StreamCaptureStatus) * status) {
  unsigned long long id = 0;
  return CaptureInfo(stream, status, &id);
}
Error KVS_RUNTIME(StreamBeginCapture)(VendorStream stream, Mode mode) {
  const auto lock = Lock();
  if (const Error error = Return(Hardware().BeginCapture(stream))) return error;
  if (mode != kRelaxed) StrictCaptures()[stream] = {&Hardware(), mode, std::this_thread::get_id()};
  return kSuccess;
}
Error KVS_RUNTIME(StreamEndCapture)(VendorStream stream, KVS_RUNTIME(Graph_t) * graph) {
  const auto lock = Lock();
  const auto strict = StrictCaptures().find(stream);
  if (strict != StrictCaptures().end() && strict->second.thread != std::this_thread::get_id())
    return Return(KVS_RUNTIME(ErrorStreamCaptureWrongThread));
  StrictCaptures().erase(stream);
  gpu::Driver& hardware = Hardware();
  void* captured = nullptr;
  if (const Error error = Return(hardware.EndCapture(stream, &captured))) return error;
  *graph = reinterpret_cast<KVS_RUNTIME(Graph_t)>(
      new SharedGraph(captured, [&hardware](void* ended) { hardware.DestroyGraph(ended); }));
  return kSuccess;
}
Error KVS_RUNTIME(GraphInstantiateWithFlags)(KVS_RUNTIME(GraphExec_t) * executable,
                                             KVS_RUNTIME(Graph_t) graph,
                                             unsigned long long /*flags*/) {
  *executable = reinterpret_cast<KVS_RUNTIME(GraphExec_t)>(
      new SharedGraph(*reinterpret_cast<SharedGraph*>(graph)));
  return kSuccess;
}
Error KVS_RUNTIME(GraphLaunch)(KVS_RUNTIME(GraphExec_t) executable, VendorStream stream) {
  return Return(Hardware().LaunchGraph(reinterpret_cast<SharedGraph*>(executable)->get(), stream));
}
Error KVS_RUNTIME(GraphExecDestroy)(KVS_RUNTIME(GraphExec_t) executable) {
  delete reinterpret_cast<SharedGraph*>(executable);
  return kSuccess;
}
Error KVS_RUNTIME(GraphDestroy)(KVS_RUNTIME(Graph_t) graph) {
  delete reinterpret_cast<SharedGraph*>(graph);
  return kSuccess;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name,google-runtime-int)

}  // namespace kvs::mock
