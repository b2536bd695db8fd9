// Where AMD's runtime differs from NVIDIA's, under the names and rules of cuda/runtime.h.
//
// The runtime is shared with the application. A call of ours that fails clears the thread's last
// error, and before HIP 7 so does one that succeeds.
#pragma once

#include <hip/hip_runtime_api.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <string>

#include "gpu/runtime/driver.h"
#include "gpu/target/failure.h"

#define KVS_RUNTIME(name) hip##name

namespace kvs::gpu::runtime {

using Error = hipError_t;

inline constexpr char kVendor[] = "AMD";
inline constexpr char kVisibilityVariable[] = "HIP_VISIBLE_DEVICES";
inline constexpr char kArchitecturesOption[] = "KVSIFT_HIP_ARCHITECTURES";
// As late as ROCm 7.2, pools rest on the mappings that Describe avoids: they fail on some cards,
// and a request that fails corrupts the host's heap.
inline constexpr bool kTrustsPools = false;
inline constexpr auto kHasPools = hipDeviceAttributeMemoryPoolsSupported;
inline constexpr auto kSharesPageTables = hipDeviceAttributePageableMemoryAccessUsesHostPageTables;

inline DriverResult CountDevices(int* count) {
  const Error error = hipGetDeviceCount(count);
  if (error == hipSuccess && *count > 0) return {};
  *count = 0;
  static_cast<void>(hipGetLastError());
  // The runtime says "no device" whatever the cause. This file is how it reaches the driver.
  if (access("/dev/kfd", R_OK | W_OK) != 0) {
    return Failure(DriverResult::kUnavailable, "%s",
                   errno == ENOENT
                       ? "no AMD driver is loaded: /dev/kfd does not exist"
                       : "this user may not open the AMD driver's /dev/kfd; join its group");
  }
  if (error == hipSuccess || error == hipErrorNoDevice) return {};
  if (error == hipErrorInsufficientDriver) {
    return Failure(DriverResult::kUnavailable, "the AMD driver is too old for HIP %d.%d",
                   HIP_VERSION_MAJOR, HIP_VERSION_MINOR);
  }
  return Failure(DriverResult::kUnavailable, "the AMD driver does not start: %s (%s)",
                 hipGetErrorString(error), hipGetErrorName(error));
}

using Binding = int;

inline Error BindingOf(int device, Binding* binding) {
  *binding = device;
  return hipSuccess;
}
inline Error GetBinding(Binding* binding) { return hipGetDevice(binding); }
inline Error SetBinding(Binding binding) { return hipSetDevice(binding); }

inline Error Describe(int device, DeviceProperties* properties) {
  hipDeviceProp_t all{};
  if (const Error error = hipGetDeviceProperties(&all, device)) return error;
  // Such as "gfx942:sramecc+:xnack-". The kernels are built for any setting of those features.
  std::snprintf(properties->architecture, sizeof(properties->architecture), "%.*s",
                static_cast<int>(std::strcspn(all.gcnArchName, ":")), all.gcnArchName);
  std::snprintf(properties->name, sizeof(properties->name), "%s", all.name);
  // On RDNA, whose waves have 32 lanes, the runtime counts pairs of compute units.
  properties->processors = all.multiProcessorCount * (all.warpSize == 32 ? 2 : 1);
  properties->lanes = all.warpSize;
  properties->shared_bytes = static_cast<int64_t>(all.sharedMemPerBlock);
  // As late as ROCm 7.2, access to a mapping in the middle of a range is refused at random, and on
  // some cards a new mapping loses the first writes.
  properties->granule_bytes = 0;
  return hipSuccess;
}

// Goes by the name first, because some runtimes abort when they have no code for a device.
inline Error FindCode(const DeviceProperties& properties, const Kernel& kernel,
                      bool* /*awaits_earlier*/) {
  const std::string word = std::string(" ") + properties.architecture + " ";
  if (std::strstr(" " KVS_ARCHITECTURES " ", word.c_str()) == nullptr)
    return hipErrorNoBinaryForGpu;
  hipFuncAttributes attributes{};
  return hipFuncGetAttributes(&attributes, kernel.entry);
}

inline Error Launch(const Kernel& kernel, void** arguments, dim3 grid, size_t shared_bytes,
                    hipStream_t stream, bool /*awaits_earlier*/) {
  return hipLaunchKernel(kernel.entry, grid, dim3(kernel.threads), arguments, shared_bytes, stream);
}

inline bool MeansNoCode(Error error) {
  return error == hipErrorNoBinaryForGpu || error == hipErrorInvalidDeviceFunction;
}

inline constexpr int64_t kPlainSharedBytes = INT64_MAX;

inline Error AllowSharedBytes(const Kernel& /*kernel*/, int64_t /*most*/) { return hipSuccess; }

inline Error Encode(const BoxedTensor& /*tensor*/, TensorMap* /*map*/) {
  return hipErrorNotSupported;
}

inline Error AllocatePinned(void** data, size_t bytes) {
  return hipHostMalloc(data, bytes, hipHostMallocPortable | hipHostMallocMapped);
}
inline Error FreePinned(void* data) { return hipHostFree(data); }

// HIP 5 fails for an unknown address, and later releases succeed with no device pointer. Another
// device's memory counts as reachable, since nothing here tells whether peer access is on.
inline bool KnowsAddress(const void* address, int /*device*/, bool* reachable) {
  hipPointerAttribute_t memory{};
  if (hipPointerGetAttributes(&memory, address) != hipSuccess) {
    static_cast<void>(hipGetLastError());
    return false;
  }
  *reachable = memory.devicePointer == address || memory.isManaged != 0;
  return *reachable || memory.devicePointer != nullptr;
}

inline Error ReserveAddresses(void** /*data*/, size_t /*bytes*/, size_t /*alignment*/) {
  return hipErrorNotSupported;
}
inline Error ReleaseAddresses(void* /*data*/, size_t /*bytes*/) { return hipErrorNotSupported; }
inline Error Map(void* /*first*/, size_t /*piece_bytes*/, size_t /*count*/, int /*device*/) {
  return hipErrorNotSupported;
}
inline Error Unmap(void* /*data*/, size_t /*bytes*/) { return hipErrorNotSupported; }

}  // namespace kvs::gpu::runtime
