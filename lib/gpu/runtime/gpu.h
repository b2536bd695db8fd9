// One open device, as launch code sees it.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "gpu/runtime/driver.h"
#include "gpu/runtime/faults.h"

namespace kvs::gpu {

// `action` completes "cannot ...".
Status StatusOf(DriverResult result, const char* action);
Status AllocationStatus(DriverResult result, int64_t bytes);

// cudaStreamPerThread or hipStreamPerThread: one handle, but another stream in each thread.
inline bool IsPerThread(Stream stream) { return reinterpret_cast<uintptr_t>(stream) == 2; }

class Arena;

// Device memory whose release waits for the device.
struct FreeOnDevice {
  void operator()(uint8_t* data) const { driver->Free(data); }

  Driver* driver = nullptr;
};
using DeviceMemory = std::unique_ptr<uint8_t, FreeOnDevice>;

class Gpu {
 public:
  static StatusOr<std::unique_ptr<Gpu>> Open(Driver& driver, int32_t device_type);
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  Driver& driver() const { return driver_; }
  const DeviceProperties& properties() const { return driver_.properties(); }
  const DeviceInfo& info() const { return info_; }
  FaultWord faults() const { return {reinterpret_cast<FaultRecord*>(faults_.get())}; }
  // For work that no caller's stream comes with.
  Stream own_stream() const { return own_stream_; }

  bool Enabled(KernelFamily family) const { return (info_.disabled_kernels & family) == 0; }
  void Disable(uint64_t families) { info_.disabled_kernels |= families; }
  void MarkFailed(uint64_t families) { Disable(info_.failed_kernels |= families); }

  // Null if the backend library was built without it.
  const Kernel* Find(std::string_view name, uint32_t variant) const;
  // Whether it was built, and fits the device.
  template <class Params>
  bool CanLaunch(uint32_t variant = 0, int64_t more_shared_bytes = 0) const {
    const Kernel* kernel = Find(Params::kName, variant);
    return kernel != nullptr && kernel->shared_bytes + more_shared_bytes <= info_.shared_bytes;
  }

  // Makes `later` wait for the work now queued on `earlier`; neither is being captured. Nothing
  // else may record an event on a caller's stream, which may be destroyed or captured before the
  // event is used. To keep such a point, order a stream of the context after it and record there.
  DriverResult Order(Stream earlier, Stream later) const;

  // Memory that is allocated and freed in a stream's order. Both can be captured.
  StatusOr<void*> AllocateOn(Stream stream, int64_t bytes) const;
  void FreeOn(Stream stream, std::span<void* const> blocks) const noexcept;
  // Frees what AllocateOn gave in a capture whose graph will not be launched again.
  void FreeCaptured(uint64_t capture) const noexcept;

  StatusOr<DeviceMemory> Allocate(int64_t bytes) const;
  // Has finished when it returns.
  StatusOr<DeviceMemory> CopyOf(const void* host, int64_t bytes) const;
  // Copies after the stream's earlier work, and waits for it.
  Status CopyToHost(const void* from, int64_t bytes, void* host, Stream stream) const;
  // Waits for the stream, and turns the faults so far into an error, which clears them.
  Status TakeFaults(Stream stream) const;

 private:
  Gpu(Driver& driver, int32_t device_type);

  Driver& driver_;
  DeviceInfo info_;
  std::vector<const Kernel*> kernels_;  // By name and variant.
  Stream own_stream_ = nullptr;
  mutable std::mutex order_mutex_;
  Driver::Event order_event_ = nullptr;
  std::unique_ptr<Arena> arena_;  // Null where the driver has pools.
  DeviceMemory faults_;
};

}  // namespace kvs::gpu
