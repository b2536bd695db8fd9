// The Driver of libkvsift_cuda.so and libkvsift_hip.so.
#include "gpu/runtime/driver.h"

#include <atomic>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <string_view>

#include "gpu/primitives/listed.h"
#include "gpu/target/addresses.h"
#include "gpu/target/failure.h"

// cuda/runtime.h or hip/runtime.h.
#include KVS_RUNTIME_HEADER

namespace kvs::gpu {
namespace {

using runtime::Error;
using VendorStream = KVS_RUNTIME(Stream_t);
using VendorEvent = KVS_RUNTIME(Event_t);

constexpr Error kSuccess = KVS_RUNTIME(Success);

// Both vendors number these alike.
DriverResult::Kind KindOf(Error error) {
  const int number = error;
  if (number >= 900 && number <= 908) return DriverResult::kCaptureBroken;
  switch (number) {
    case 2:
      return DriverResult::kOutOfMemory;
    case 1:    // A bad value.
    case 9:    // A bad grid or block.
    case 400:  // A bad stream or event, or another device's.
    case 401:  // A stream that is, or is not, being captured.
    case 709:  // HIP's word for a stream that was destroyed.
      return DriverResult::kInvalid;
    case 3:    // Not initialised, as after fork.
    case 4:    // The process is exiting.
    case 46:   // Another process has the device to itself.
    case 801:  // Not supported.
      return DriverResult::kUnavailable;
    default:
      return DriverResult::kFault;
  }
}

void ClearLastError() { static_cast<void>(KVS_RUNTIME(GetLastError)()); }

DriverResult ResultOf(Error error) {
  if (error == kSuccess) return {};
  ClearLastError();
  return Failure(KindOf(error), "%s (%s)", KVS_RUNTIME(GetErrorString)(error),
                 KVS_RUNTIME(GetErrorName)(error));
}

// While this lives, the thread may allocate and wait although some stream is being captured.
// Otherwise that fails, and spoils the capture, even another thread's.
class RelaxedCapture {
 public:
  RelaxedCapture() : relaxed_(Exchange()) {}
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() {
    if (relaxed_) Exchange();
  }

 private:
  bool Exchange() { return KVS_RUNTIME(ThreadExchangeStreamCaptureMode)(&mode_) == kSuccess; }

  KVS_RUNTIME(StreamCaptureMode) mode_ = KVS_RUNTIME(StreamCaptureModeRelaxed);
  bool relaxed_;
};

// Some releases of HIP need the graph as long as its executable form.
struct CapturedGraph {
  KVS_RUNTIME(Graph_t) nodes = nullptr;
  KVS_RUNTIME(GraphExec_t) executable = nullptr;
};

class VendorDriver final : public Driver {
 public:
  explicit VendorDriver(int device) : device_(device) {}

  DriverResult Open() {
    DriverResult result = ResultOf(runtime::Describe(device_, &properties_));
    if (result.ok()) result = ResultOf(runtime::BindingOf(device_, &binding_));
    if (result.ok()) result = ListKernels();
    if (!result.ok()) return result;
    shares_page_tables_ = Has(runtime::kSharesPageTables);
    properties_.has_pools = runtime::kTrustsPools;
    if (!properties_.has_pools) return {};
    if (!Has(runtime::kHasPools)) {
      return Failure(DriverResult::kUnavailable,
                     "%s cannot allocate memory in a stream's order, which kvsift needs",
                     properties_.name);
    }
    return Run([&] { return MakePool(); });
  }

  const DeviceProperties& properties() const override { return properties_; }
  const Kernel* kernels() const override { return &kernels_.back(); }

  // The runtime loads a kernel when it is first named, so only those that are used take memory.
  DriverResult Launch(const Kernel& kernel, const void* params, Grid grid, int64_t shared_bytes,
                      Stream stream) override {
    return Run([&] {
      std::atomic<bool>& allowed = static_cast<const DeviceKernel&>(kernel).allowed_all_shared;
      if (shared_bytes > runtime::kPlainSharedBytes && !allowed) {
        if (const Error error = runtime::AllowSharedBytes(kernel, properties_.shared_bytes))
          return error;
        allowed = true;
      }
      void* arguments[] = {const_cast<void*>(params)};
      return runtime::Launch(kernel, arguments, dim3(grid.x, grid.y, grid.z), shared_bytes,
                             Of(stream), awaits_earlier_);
    });
  }

  DriverResult Encode(const BoxedTensor& tensor, TensorMap* map) override {
    return Run([&] { return runtime::Encode(tensor, map); });
  }

  DriverResult Allocate(int64_t bytes, void** data) override {
    return RunWithRoom([&] { return KVS_RUNTIME(Malloc)(data, bytes); });
  }
  void Free(void* data) override {
    RunUnchecked([&] { return KVS_RUNTIME(Free)(data); });
  }
  DriverResult AllocateOn(Stream stream, int64_t bytes, void** data) override {
    return RunWithRoom(
        [&] { return KVS_RUNTIME(MallocFromPoolAsync)(data, bytes, pool_, Of(stream)); });
  }
  void FreeOn(Stream stream, void* data) override {
    RunUnchecked([&] { return KVS_RUNTIME(FreeAsync)(data, Of(stream)); });
  }
  DriverResult AllocatePinned(int64_t bytes, void** data) override {
    return Run([&] { return runtime::AllocatePinned(data, bytes); });
  }
  void FreePinned(void* data) override {
    RunUnchecked([&] { return runtime::FreePinned(data); });
  }

  DriverResult MemoryInfo(int64_t* free_bytes, int64_t* total_bytes) override {
    size_t unused = 0;
    size_t total = 0;
    const DriverResult result = Run([&] { return KVS_RUNTIME(MemGetInfo)(&unused, &total); });
    *free_bytes = static_cast<int64_t>(unused);
    *total_bytes = static_cast<int64_t>(total);
    return result;
  }

  // Some drivers would serve ordinary host memory by page faults. That is refused as a mistake,
  // except where the device is made for it and uses the host's own page tables.
  bool MayReach(const void* address) override {
    bool known = true;
    bool reachable = true;
    RunUnchecked([&] {
      known = runtime::KnowsAddress(address, device_, &reachable);
      return kSuccess;
    });
    if (known) return reachable;
    const HostAddress kind = ClassifyOnHost(address);
    // What a graph allocates has only its addresses until the graph runs.
    return kind == HostAddress::kReserved || (kind == HostAddress::kMemory && shares_page_tables_);
  }

  DriverResult ReserveAddresses(int64_t bytes, void** data) override {
    return Run([&] { return runtime::ReserveAddresses(data, bytes, properties_.granule_bytes); });
  }
  void ReleaseAddresses(void* data, int64_t bytes) override {
    RunUnchecked([&] { return runtime::ReleaseAddresses(data, bytes); });
  }
  DriverResult Map(void* first, int64_t piece_bytes, int64_t count) override {
    return RunWithRoom([&] { return runtime::Map(first, piece_bytes, count, device_); });
  }
  void Unmap(void* piece, int64_t bytes) override {
    RunUnchecked([&] { return runtime::Unmap(piece, bytes); });
  }

  DriverResult Copy(void* to, const void* from, int64_t bytes, Stream stream) override {
    return Run([&] {
      return KVS_RUNTIME(MemcpyAsync)(to, from, bytes, KVS_RUNTIME(MemcpyDefault), Of(stream));
    });
  }

  DriverResult CreateStream(Stream* stream) override {
    VendorStream made = nullptr;
    const DriverResult result = Run(
        [&] { return KVS_RUNTIME(StreamCreateWithFlags)(&made, KVS_RUNTIME(StreamNonBlocking)); });
    *stream = made;
    return result;
  }
  void DestroyStream(Stream stream) override {
    RunUnchecked([&] { return KVS_RUNTIME(StreamDestroy)(Of(stream)); });
  }
  DriverResult Synchronize(Stream stream) override {
    return Run([&] { return KVS_RUNTIME(StreamSynchronize)(Of(stream)); });
  }

  DriverResult CreateEvent(Event* event) override {
    VendorEvent made = nullptr;
    const DriverResult result = Run(
        [&] { return KVS_RUNTIME(EventCreateWithFlags)(&made, KVS_RUNTIME(EventDisableTiming)); });
    *event = made;
    return result;
  }
  void DestroyEvent(Event event) override {
    RunUnchecked([&] { return KVS_RUNTIME(EventDestroy)(EventOf(event)); });
  }
  DriverResult Record(Event event, Stream stream) override {
    return Run([&] { return KVS_RUNTIME(EventRecord)(EventOf(event), Of(stream)); });
  }
  DriverResult MakeWait(Stream stream, Event event) override {
    return Run([&] { return KVS_RUNTIME(StreamWaitEvent)(Of(stream), EventOf(event), 0); });
  }
  DriverResult AwaitEvent(Event event) override {
    return Run([&] { return KVS_RUNTIME(EventSynchronize)(EventOf(event)); });
  }
  // A query that is refused says nothing of the work, which may still be running.
  bool HasPassed(Event event) override {
    return OnDevice([&] { return KVS_RUNTIME(EventQuery)(EventOf(event)); }) == kSuccess;
  }

  // The default stream is as good as captured while a stream that waits for it is.
  bool IsCapturing(Stream stream) override {
    auto status = KVS_RUNTIME(StreamCaptureStatusNone);
    const Error error =
        OnDevice([&] { return KVS_RUNTIME(StreamIsCapturing)(Of(stream), &status); });
    return error == kSuccess ? status != KVS_RUNTIME(StreamCaptureStatusNone)
                             : error == KVS_RUNTIME(ErrorStreamCaptureImplicit);
  }
  uint64_t CaptureId(Stream stream) override {
    auto status = KVS_RUNTIME(StreamCaptureStatusNone);
    unsigned long long id = 0;  // NOLINT(google-runtime-int)
    // The default stream is never captured, and some releases of HIP take its handle for a pointer.
    if (reinterpret_cast<uintptr_t>(stream) > 1)
      RunUnchecked([&] { return KVS_RUNTIME(StreamGetCaptureInfo)(Of(stream), &status, &id); });
    return status == KVS_RUNTIME(StreamCaptureStatusActive) ? id + 1 : 0;
  }
  // This mode restricts no other call, and lets another thread end the capture, as a goroutine may.
  DriverResult BeginCapture(Stream stream) override {
    return Run([&] {
      return KVS_RUNTIME(StreamBeginCapture)(Of(stream), KVS_RUNTIME(StreamCaptureModeRelaxed));
    });
  }
  DriverResult EndCapture(Stream stream, Graph* graph) override {
    CapturedGraph made;
    *graph = nullptr;
    return Run([&] {
      Error error = KVS_RUNTIME(StreamEndCapture)(Of(stream), &made.nodes);
      if (error != kSuccess) return error;
      error = KVS_RUNTIME(GraphInstantiateWithFlags)(&made.executable, made.nodes, 0);
      if (error == kSuccess) *graph = new (std::nothrow) CapturedGraph(made);
      if (*graph != nullptr) return kSuccess;
      static_cast<void>(Destroy(made));
      return error != kSuccess ? error : KVS_RUNTIME(ErrorMemoryAllocation);
    });
  }
  DriverResult LaunchGraph(Graph graph, Stream stream) override {
    return Run([&] {
      return KVS_RUNTIME(GraphLaunch)(static_cast<CapturedGraph*>(graph)->executable, Of(stream));
    });
  }
  void DestroyGraph(Graph graph) override {
    const std::unique_ptr<CapturedGraph> captured(static_cast<CapturedGraph*>(graph));
    if (captured != nullptr) RunUnchecked([&] { return Destroy(*captured); });
  }

 private:
  struct DeviceKernel : Kernel {
    explicit DeviceKernel(const Kernel& kernel) : Kernel(kernel) {}

    mutable std::atomic<bool> allowed_all_shared = false;
  };

  static VendorStream Of(Stream stream) { return static_cast<VendorStream>(stream); }
  static VendorEvent EventOf(Event event) { return static_cast<VendorEvent>(event); }

  static Error Destroy(const CapturedGraph& graph) {
    if (graph.executable != nullptr)
      static_cast<void>(KVS_RUNTIME(GraphExecDestroy)(graph.executable));
    return KVS_RUNTIME(GraphDestroy)(graph.nodes);
  }

  // Makes the call with this device current, and leaves the thread as it was.
  template <class Call>
  Error OnDevice(Call call) const {
    runtime::Binding earlier{};
    Error error = runtime::GetBinding(&earlier);
    if (error == kSuccess && earlier != binding_) error = runtime::SetBinding(binding_);
    if (error == kSuccess) {
      {
        const RelaxedCapture relaxed;
        error = call();
      }
      if (earlier != binding_) static_cast<void>(runtime::SetBinding(earlier));
    }
    if (error != kSuccess) ClearLastError();
    return error;
  }

  template <class Call>
  DriverResult Run(Call call) const {
    return ResultOf(OnDevice(call));
  }

  template <class Call>
  void RunUnchecked(Call call) const {
    static_cast<void>(OnDevice(call));
  }

  // If memory is short, the pool gives back what it is not using, and what a failed request took.
  template <class Call>
  DriverResult RunWithRoom(Call allocate) const {
    return Run([&] {
      for (int attempt = 0; attempt < 2; ++attempt) {
        const Error error = allocate();
        if (error != KVS_RUNTIME(ErrorMemoryAllocation)) return error;
        ClearLastError();
        if (pool_ == nullptr || KVS_RUNTIME(MemPoolTrimTo)(pool_, 0) != kSuccess) break;
      }
      return KVS_RUNTIME(ErrorMemoryAllocation);
    });
  }

  template <class Attribute>
  bool Has(Attribute attribute) const {
    int value = 0;
    return ResultOf(KVS_RUNTIME(DeviceGetAttribute)(&value, attribute, device_)).ok() && value != 0;
  }

  // Hopper's kernels are built for sm_90a alone. All the others are built for the same targets, so
  // one of each kind speaks for the rest.
  DriverResult ListKernels() {
    std::optional<Error> found[2];
    for (const Kernel* kernel = listed_kernels; kernel != nullptr; kernel = kernel->next) {
      const bool hopper = std::string_view(kernel->name).starts_with("hopper");
      if (hopper && std::string_view(properties_.architecture) != "sm_90") continue;
      std::optional<Error>& error = found[hopper ? 1 : 0];
      if (!error)
        error = OnDevice([&] { return runtime::FindCode(properties_, *kernel, &awaits_earlier_); });
      if (*error != kSuccess) return CannotLoad(*error);
      const Kernel* previous = kernels_.empty() ? nullptr : &kernels_.back();
      kernels_.emplace_back(*kernel).next = previous;
    }
    return kernels_.empty() ? Failure(DriverResult::kUnavailable, "the library has no kernels")
                            : DriverResult{};
  }

  DriverResult CannotLoad(Error error) const {
    if (runtime::MeansNoCode(error)) {
      return Failure(DriverResult::kUnavailable,
                     "%s is %s, and the backend library was built only for %s; see %s",
                     properties_.name, properties_.architecture, KVS_ARCHITECTURES,
                     runtime::kArchitecturesOption);
    }
    return Failure(KindOf(error) == DriverResult::kOutOfMemory ? DriverResult::kOutOfMemory
                                                               : DriverResult::kUnavailable,
                   "the kernels do not load on %s: %s (%s)", properties_.name,
                   KVS_RUNTIME(GetErrorString)(error), KVS_RUNTIME(GetErrorName)(error));
  }

  // The device's default pool is the application's, and frees its memory at every wait.
  Error MakePool() {
    KVS_RUNTIME(MemPoolProps) kind{};
    kind.allocType = KVS_RUNTIME(MemAllocationTypePinned);
    kind.location.type = KVS_RUNTIME(MemLocationTypeDevice);
    kind.location.id = device_;
    if (const Error error = KVS_RUNTIME(MemPoolCreate)(&pool_, &kind)) return error;
    uint64_t kept_bytes = UINT64_MAX;
    return KVS_RUNTIME(MemPoolSetAttribute)(pool_, KVS_RUNTIME(MemPoolAttrReleaseThreshold),
                                            &kept_bytes);
  }

  int device_;
  runtime::Binding binding_{};
  DeviceProperties properties_{};
  bool shares_page_tables_ = false;
  bool awaits_earlier_ = false;
  std::deque<DeviceKernel> kernels_;
  KVS_RUNTIME(MemPool_t) pool_ = nullptr;
};

DriverResult FindDevice(int device) {
  int count = 0;
  if (const DriverResult result = runtime::CountDevices(&count); !result.ok()) return result;
  if (count == 0) {
    return Failure(DriverResult::kUnavailable,
                   "the %s driver shows no device; if there is one, check %s", runtime::kVendor,
                   runtime::kVisibilityVariable);
  }
  if (device < 0 || device >= count) {
    return Failure(DriverResult::kUnavailable, "there is no device %d: the %s driver shows %d",
                   device, runtime::kVendor, count);
  }
  return {};
}

DriverResult OpenOnce(int device, Driver** driver) {
  static std::mutex mutex;
  // Never destroyed: the application's destructors may still free their memory.
  static auto& opened = *new std::map<int, std::unique_ptr<VendorDriver>>;
  const std::lock_guard lock(mutex);
  if (!opened.contains(device)) {
    if (const DriverResult result = FindDevice(device); !result.ok()) return result;
    auto made = std::make_unique<VendorDriver>(device);
    if (const DriverResult result = made->Open(); !result.ok()) return result;
    opened[device] = std::move(made);
  }
  *driver = opened[device].get();
  return {};
}

}  // namespace

extern "C" KVS_VISIBLE OpenDriver kvs_open_driver;

void kvs_open_driver(int version, int device, Driver** driver, DriverResult* result) {
  *driver = nullptr;
  if (version != kDriverVersion) {
    *result = Failure(DriverResult::kUnavailable,
                      "the backend library has interface %d, and libkvsift needs %d; build the two "
                      "from the same release",
                      kDriverVersion, version);
    return;
  }
  try {
    *result = OpenOnce(device, driver);
  } catch (const std::bad_alloc&) {
    *result = {DriverResult::kOutOfMemory, "the host is out of memory"};
  }
}

}  // namespace kvs::gpu
