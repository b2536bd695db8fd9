#include "gpu_emulator/device.h"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <mutex>

#include "gpu_emulator/launch.h"
#include "gpu_emulator/memory.h"
#include "gpu_emulator/pages.h"
#include "gpu_emulator/streams.h"
#include "gpu_emulator/tensor_maps.h"
#include "gpu_emulator/text.h"
#include "gpu_emulator/traps.h"

namespace kvs::emulator {
namespace {

using Result = gpu::DriverResult;

// All devices share the fibers, so they share a lock too.
std::mutex machine_mutex;

Result Refusal(Result::Kind kind, std::string why) {
  thread_local std::string text;
  text = std::move(why);
  return {kind, text.c_str()};
}

class Device final : public gpu::Driver {
 public:
  Device(const Settings& settings, const gpu::Kernel* kernels)
      : settings_(settings), memory_(settings.granule_bytes) {
    for (const bool hopper : {false, true}) {
      for (const gpu::Kernel* kernel = kernels; kernel != nullptr; kernel = kernel->next) {
        if (std::string_view(kernel->name).starts_with("hopper") != hopper) continue;
        listed_.emplace_back(*kernel).next = kernels_[1];
        kernels_[1] = &listed_.back();
      }
      if (!hopper) kernels_[0] = kernels_[1];
    }
    properties_.granule_bytes = settings.granule_bytes;
  }

  void Reopen(const Settings& settings) {
    if (settings.architecture != settings_.architecture) streams_.SynchronizeAll();
    if (fault_returned_) {
      streams_.SynchronizeAll();
      fault_.clear();
      fault_returned_ = false;
    }
    settings_ = settings;
    streams_.FollowHip(settings.architecture->IsAmd());
    random_ = Random(settings.seed);
    const Architecture& architecture = *settings.architecture;
    gpu::DeviceProperties wanted{"",
                                 "kvsift emulator",
                                 settings.processors,
                                 architecture.lanes,
                                 architecture.shared_bytes,
                                 properties_.granule_bytes,
                                 settings.pools != 0};
    std::snprintf(wanted.architecture, sizeof(wanted.architecture), "%s", architecture.name);
    if (wanted != properties_) properties_ = wanted;  // Other threads may be reading them.
  }

  bool HasUnseenFault() const { return !fault_.empty() && !fault_returned_; }

  const gpu::DeviceProperties& properties() const override { return properties_; }
  const gpu::Kernel* kernels() const override {
    return kernels_[settings_.architecture->IsHopper() ? 1 : 0];
  }

  Result Launch(const gpu::Kernel& kernel, const void* params, gpu::Grid grid, int64_t shared_bytes,
                Stream stream) override {
    struct alignas(64) Line {
      uint8_t bytes[64];
    };
    return Call([&] {
      const KernelLaunch launch{&kernel,    nullptr,  grid,    shared_bytes,
                                &settings_, &memory_, &random_};
      if (std::string why = CheckLimits(launch); !why.empty())
        return Refusal(Result::kInvalid, std::move(why));
      Log(settings_.launch_log, kernel.name);
      std::vector<Line> copy(kernel.params_bytes / sizeof(Line) + 1);
      std::memcpy(copy.data(), params, kernel.params_bytes);
      return Submit(stream, [launch, copy = std::move(copy)] {
        KernelLaunch with_params = launch;
        with_params.params = copy.data();
        return RunKernel(with_params);
      });
    });
  }

  Result Encode(const gpu::BoxedTensor& tensor, gpu::TensorMap* map) override {
    return Call([&] {
      if (!settings_.architecture->IsHopper())
        return Result{Result::kUnavailable, "the device has no tensor maps"};
      return EncodeTensor(tensor, map);
    });
  }

  Result Allocate(int64_t bytes, void** data) override {
    return Call([&] { return Take(Memory::kDevice, bytes, data); });
  }
  void Free(void* data) override { FreeWhenIdle(Memory::kDevice, data); }

  Result AllocateOn(Stream stream, int64_t bytes, void** data) override {
    return Call([&] {
      if (!properties_.has_pools) return Result{Result::kUnavailable, "the device has no pools"};
      void* taken = nullptr;
      Result result = Take(Memory::kDevice, bytes, &taken);
      if (!result.ok()) return result;
      result = streams_.Submit(stream, [this, taken] { memory_.Spoil(taken); });
      if (!result.ok()) {
        Raise(memory_.Free(Memory::kDevice, taken));
        return result;
      }
      if (streams_.IsCapturing(stream)) streams_.NoteCapturedAllocation(stream, taken);
      *data = taken;
      return result;
    });
  }

  void FreeOn(Stream stream, void* data) override {
    const std::lock_guard lock(machine_mutex);
    const auto release = [this, data] { Raise(memory_.Free(Memory::kDevice, data)); };
    if (streams_.IsCapturing(stream)) {
      streams_.NoteCapturedFree(stream, data, release);
      static_cast<void>(streams_.Submit(stream, [this, data] { memory_.Spoil(data); }));
    } else if (const Result result = streams_.Submit(stream, release); !result.ok()) {
      Raise(Text("cannot free %p: %s", data, result.text));
    }
  }

  Result AllocatePinned(int64_t bytes, void** data) override {
    return Call([&] { return Take(Memory::kPinned, bytes, data); });
  }
  void FreePinned(void* data) override { FreeWhenIdle(Memory::kPinned, data); }

  Result MemoryInfo(int64_t* free_bytes, int64_t* total_bytes) override {
    return Call([&] {
      *free_bytes = std::max<int64_t>(FreeBytes(), 0);
      *total_bytes = settings_.memory_bytes;
      return Result{};
    });
  }

  bool MayReach(const void* address) override {
    const std::lock_guard lock(machine_mutex);
    return memory_.Knows(address);
  }

  Result ReserveAddresses(int64_t bytes, void** data) override {
    return Call([&] {
      const int64_t granule = properties_.granule_bytes;
      if (granule == 0 || bytes <= 0 || bytes % granule != 0)
        return Result{Result::kInvalid, "addresses are reserved in whole granules"};
      return Take(Memory::kReserved, bytes, data);
    });
  }
  void ReleaseAddresses(void* data, int64_t /*bytes*/) override {
    const std::lock_guard lock(machine_mutex);
    Raise(memory_.Free(Memory::kReserved, data));
  }
  Result Map(void* first, int64_t piece_bytes, int64_t count) override {
    return Call([&] {
      if (!HasRoom(piece_bytes * count)) return kNoRoom;
      Log(settings_.mapping_log, "map");
      for (int64_t piece = 0; piece < count; ++piece)
        Raise(memory_.Map(static_cast<uint8_t*>(first) + piece * piece_bytes, piece_bytes));
      return Result{};
    });
  }
  void Unmap(void* piece, int64_t bytes) override {
    const std::lock_guard lock(machine_mutex);
    Log(settings_.mapping_log, "unmap");
    Raise(memory_.Unmap(piece, bytes));
  }

  Result Copy(void* to, const void* from, int64_t bytes, Stream stream) override {
    return Call([&] {
      if (bytes == 0) return Result{};
      if (bytes < 0 || Strays(to, bytes) || Strays(from, bytes))
        return Refusal(Result::kInvalid, BadCopy(to, from, bytes));
      return Submit(stream, [=, this] {
        if (Strays(to, bytes) || Strays(from, bytes)) return BadCopy(to, from, bytes);
        std::memcpy(to, from, bytes);
        return std::string();
      });
    });
  }

  Result CreateStream(Stream* stream) override {
    return Call([&] {
      *stream = streams_.CreateStream();
      return Result{};
    });
  }
  void DestroyStream(Stream stream) override {
    const std::lock_guard lock(machine_mutex);
    streams_.DestroyStream(stream);
  }
  Result Synchronize(Stream stream) override {
    return Call([&] { return streams_.Synchronize(stream); });
  }

  Result CreateEvent(Event* event) override {
    return Call([&] {
      *event = streams_.CreateEvent();
      return Result{};
    });
  }
  void DestroyEvent(Event event) override {
    const std::lock_guard lock(machine_mutex);
    streams_.DestroyEvent(event);
  }
  Result Record(Event event, Stream stream) override {
    return Call([&] { return streams_.Record(event, stream); });
  }
  Result MakeWait(Stream stream, Event event) override {
    return Call([&] { return streams_.MakeWait(stream, event); });
  }
  Result AwaitEvent(Event event) override {
    return Call([&] { return streams_.AwaitEvent(event); });
  }
  bool HasPassed(Event event) override {
    const std::lock_guard lock(machine_mutex);
    return streams_.HasPassed(event);
  }

  bool IsCapturing(Stream stream) override {
    const std::lock_guard lock(machine_mutex);
    return streams_.IsCapturing(stream);
  }
  Result BeginCapture(Stream stream) override {
    return Call([&] { return streams_.BeginCapture(stream); });
  }
  Result EndCapture(Stream stream, Graph* graph) override {
    return Call([&] { return streams_.EndCapture(stream, graph); });
  }
  Result LaunchGraph(Graph graph, Stream stream) override {
    return Call([&] { return streams_.LaunchGraph(graph, stream); });
  }
  void DestroyGraph(Graph graph) override {
    const std::lock_guard lock(machine_mutex);
    streams_.DestroyGraph(graph);
  }
  uint64_t CaptureId(Stream stream) override {
    const std::lock_guard lock(machine_mutex);
    return streams_.CaptureId(stream);
  }

 private:
  static constexpr Result kNoRoom{Result::kOutOfMemory, "out of memory"};

  static void Log(const std::string& path, const char* line) {
    if (!path.empty()) std::ofstream(path, std::ios::app) << line << '\n';
  }

  static std::string BadCopy(const void* to, const void* from, int64_t bytes) {
    return Text("a copy of %" PRId64 " bytes from %p to %p leaves its allocation", bytes, from, to);
  }

  // Once the device has faulted, every call says so.
  Result Call(const std::function<Result()>& call) {
    const std::lock_guard lock(machine_mutex);
    const Result result = fault_.empty() ? call() : Result{};
    if (fault_.empty()) return result;
    fault_returned_ = true;
    return Refusal(Result::kFault, fault_);
  }

  void Raise(const std::string& fault) {
    if (fault.empty() || !fault_.empty()) return;
    fault_ = fault;
    std::fprintf(stderr, "kvsift emulator: %s\n", fault.c_str());
  }

  // `work` gives its fault, or nothing.
  Result Submit(Stream stream, std::function<std::string()> work) {
    return streams_.Submit(stream, [this, work = std::move(work)] {
      const DeviceAccess access;
      if (fault_.empty()) Raise(work());
    });
  }

  int64_t FreeBytes() const { return settings_.memory_bytes - memory_.used_bytes(); }

  bool HasRoom(int64_t bytes) {
    if (bytes > FreeBytes()) streams_.SynchronizeAll();  // Frees may be waiting.
    return bytes <= FreeBytes();
  }

  Result Take(Memory::Kind kind, int64_t bytes, void** data) {
    if (bytes < 0) return {Result::kInvalid, "the size is negative"};
    if (kind == Memory::kDevice && !HasRoom(bytes)) return kNoRoom;
    if (kind == Memory::kPinned && settings_.pinned == 0) return kNoRoom;
    void* taken = memory_.Allocate(kind, bytes);
    if (taken == nullptr) return kNoRoom;
    *data = taken;
    return {};
  }

  void FreeWhenIdle(Memory::Kind kind, void* data) {
    if (data == nullptr) return;
    const std::lock_guard lock(machine_mutex);
    streams_.SynchronizeAll();
    Raise(memory_.Free(kind, data));
  }

  // Anything far from the device's memory is taken for the host's.
  bool Strays(const void* address, int64_t bytes) const {
    return address == nullptr || (memory_.Surrounds(address) && !memory_.Holds(address, bytes));
  }

  Settings settings_;
  gpu::DeviceProperties properties_{};
  std::deque<gpu::Kernel> listed_;
  const gpu::Kernel* kernels_[2] = {};  // Without Hopper's, and with them.
  Random random_;
  Memory memory_;
  Streams streams_{&random_, [this](const char* fault) { Raise(fault); }};
  std::string fault_;
  bool fault_returned_ = false;
};

std::map<int, Device>& Devices() {
  static auto* const devices = new std::map<int, Device>;
  return *devices;
}

__attribute__((destructor)) void FailForUnseenFaults() {
  for (const auto& [number, device] : Devices()) {
    if (device.HasUnseenFault()) std::_Exit(EXIT_FAILURE);
  }
}

}  // namespace

Result OpenDevice(Layout layout, const gpu::Kernel* kernels, int number, gpu::Driver** driver) {
  const std::lock_guard lock(machine_mutex);
  Settings settings;
  if (std::string why = ReadSettings(layout, &settings); !why.empty())
    return Refusal(Result::kInvalid, std::move(why));
  if (settings.devices == 0) return {Result::kUnavailable, "there is no device"};
  if (number < 0 || number >= settings.devices) {
    return Refusal(Result::kUnavailable,
                   Text("there is no device %d, only %d in all", number, settings.devices));
  }
  CatchTraps();
  Device& device = Devices().try_emplace(number, settings, kernels).first->second;
  device.Reopen(settings);
  *driver = &device;
  return {};
}

}  // namespace kvs::emulator
