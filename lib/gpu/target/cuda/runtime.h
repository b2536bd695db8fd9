// Where NVIDIA's runtime differs from AMD's. hip/runtime.h defines the same names.
//
// The runtime is linked statically and hidden, so its last error is not the application's. It finds
// the few driver functions for us: nothing links to libcuda, and the library loads without it.
#pragma once

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "gpu/runtime/driver.h"
#include "gpu/target/failure.h"

// What both runtimes call the same, but for the prefix.
#define KVS_RUNTIME(name) cuda##name

namespace kvs::gpu::runtime {

using Error = cudaError_t;

inline constexpr char kVendor[] = "NVIDIA";
inline constexpr char kVisibilityVariable[] = "CUDA_VISIBLE_DEVICES";
inline constexpr char kArchitecturesOption[] = "KVSIFT_CUDA_ARCHITECTURES";
inline constexpr bool kTrustsPools = true;
inline constexpr auto kHasPools = cudaDevAttrMemoryPoolsSupported;
inline constexpr auto kSharesPageTables = cudaDevAttrPageableMemoryAccessUsesHostPageTables;

// The two interfaces number their errors alike.
inline Error FromDriver(CUresult result) { return static_cast<Error>(result); }

// Written before the first device opens.
inline struct DriverFunctions {
  PFN_cuCtxGetCurrent_v4000 get_context;
  PFN_cuCtxSetCurrent_v4000 set_context;
  PFN_cuDeviceGet_v2000 get_device;
  PFN_cuDeviceGetAttribute_v2000 get_attribute;
  PFN_cuDevicePrimaryCtxRetain_v7000 retain_context;
  PFN_cuMemGetAllocationGranularity_v10020 get_granularity;
  PFN_cuMemAddressReserve_v10020 reserve;
  PFN_cuMemAddressFree_v10020 free_addresses;
  PFN_cuMemCreate_v10020 create;
  PFN_cuMemRelease_v10020 release;
  PFN_cuMemMap_v10020 map;
  PFN_cuMemUnmap_v10020 unmap;
  PFN_cuMemSetAccess_v10020 set_access;
  PFN_cuTensorMapEncodeTiled_v12000 encode_tensor;
} cu;

inline Error FindDriverFunctions() {
  Error error = cudaSuccess;
  const auto find = [&error]<class Function>(const char* name, Function& function) {
    constexpr int kSignaturesOf = 12'000;
    void* address = nullptr;
    if (error != cudaSuccess) return;
    error = cudaGetDriverEntryPointByVersion(name, &address, kSignaturesOf, cudaEnableDefault);
    if (error == cudaSuccess && address == nullptr) error = cudaErrorCallRequiresNewerDriver;
    function = reinterpret_cast<Function>(address);
  };
  find("cuCtxGetCurrent", cu.get_context);
  find("cuCtxSetCurrent", cu.set_context);
  find("cuDeviceGet", cu.get_device);
  find("cuDeviceGetAttribute", cu.get_attribute);
  find("cuDevicePrimaryCtxRetain", cu.retain_context);
  find("cuMemGetAllocationGranularity", cu.get_granularity);
  find("cuMemAddressReserve", cu.reserve);
  find("cuMemAddressFree", cu.free_addresses);
  find("cuMemCreate", cu.create);
  find("cuMemRelease", cu.release);
  find("cuMemMap", cu.map);
  find("cuMemUnmap", cu.unmap);
  find("cuMemSetAccess", cu.set_access);
  find("cuTensorMapEncodeTiled", cu.encode_tensor);
  return error;
}

// Starts the runtime. A count of 0 is no error.
inline DriverResult CountDevices(int* count) {
  Error error = cudaGetDeviceCount(count);
  if (error == cudaErrorNoDevice) {
    *count = 0;
    return {};
  }
  if (error == cudaSuccess) {
    static const Error found = FindDriverFunctions();
    error = found;
  }
  if (error == cudaSuccess) return {};
  if (error == cudaErrorStubLibrary) {
    return Failure(DriverResult::kUnavailable,
                   "the libcuda.so.1 that was loaded is the toolkit's stub, not an NVIDIA driver; "
                   "take its folder out of LD_LIBRARY_PATH");
  }
  int version = 0;
  if (cudaDriverGetVersion(&version) == cudaSuccess && version == 0) {
    return Failure(DriverResult::kUnavailable,
                   "no NVIDIA driver is installed: libcuda.so.1 cannot be loaded");
  }
  if (error == cudaErrorInsufficientDriver || error == cudaErrorCallRequiresNewerDriver) {
    return Failure(DriverResult::kUnavailable,
                   "the NVIDIA driver is too old: it supports CUDA %d.%d, and libkvsift_cuda.so "
                   "was built with CUDA %d.%d; update the driver, or build with an older toolkit",
                   version / 1000, version % 1000 / 10, CUDART_VERSION / 1000,
                   CUDART_VERSION % 1000 / 10);
  }
  return Failure(DriverResult::kUnavailable, "the NVIDIA driver does not start: %s (%s)",
                 cudaGetErrorString(error), cudaGetErrorName(error));
}

// What makes a device a thread's current one. Going by the device's number instead would, on the
// way back, make a context on device 0 for a thread that had none.
using Binding = CUcontext;

inline Error BindingOf(int device, Binding* binding) {
  CUdevice handle = 0;
  const CUresult result = cu.get_device(&handle, device);
  return FromDriver(result != CUDA_SUCCESS ? result : cu.retain_context(binding, handle));
}
inline Error GetBinding(Binding* binding) { return FromDriver(cu.get_context(binding)); }
inline Error SetBinding(Binding binding) { return FromDriver(cu.set_context(binding)); }

inline CUmemAllocationProp MemoryOf(int device) {
  CUmemAllocationProp memory{};
  memory.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  memory.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  memory.location.id = device;
  return memory;
}

inline int64_t GranuleBytes(int device) {
  constexpr auto kCanMap = CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED;
  const CUmemAllocationProp memory = MemoryOf(device);
  CUdevice handle = 0;
  int can_map = 0;
  size_t bytes = 0;
  const bool known =
      cu.get_device(&handle, device) == CUDA_SUCCESS &&
      cu.get_attribute(&can_map, kCanMap, handle) == CUDA_SUCCESS && can_map != 0 &&
      cu.get_granularity(&bytes, &memory, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED) == CUDA_SUCCESS;
  return known ? static_cast<int64_t>(bytes) : 0;
}

inline Error Describe(int device, DeviceProperties* properties) {
  cudaDeviceProp all{};
  if (const Error error = cudaGetDeviceProperties(&all, device)) return error;
  std::snprintf(properties->architecture, sizeof(properties->architecture), "sm_%d%d", all.major,
                all.minor);
  std::snprintf(properties->name, sizeof(properties->name), "%s", all.name);
  properties->processors = all.multiProcessorCount;
  properties->lanes = all.warpSize;
  properties->shared_bytes = static_cast<int64_t>(all.sharedMemPerBlockOptin);
  properties->granule_bytes = GranuleBytes(device);
  return cudaSuccess;
}

// Whether the current device can run a kernel. It loads that kernel, and no other. Code for sm_90
// and later `awaits_earlier` kernels by itself.
inline Error FindCode(const DeviceProperties& /*properties*/, const Kernel& kernel,
                      bool* awaits_earlier) {
  cudaFuncAttributes attributes{};
  const Error error = cudaFuncGetAttributes(&attributes, kernel.entry);
  int driver = 0;  // Graphs take early launches from CUDA 12.3.
  *awaits_earlier = attributes.ptxVersion >= 90 && cudaDriverGetVersion(&driver) == cudaSuccess &&
                    driver >= 12'030;
  return error;
}

// A kernel that `awaits_earlier` ones is started while they still run, which hides its launch.
inline Error Launch(const Kernel& kernel, void** arguments, dim3 grid, size_t shared_bytes,
                    cudaStream_t stream, bool awaits_earlier) {
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{grid,   dim3(kernel.threads),    shared_bytes, stream,
                                  &early, awaits_earlier ? 1U : 0U};
  return cudaLaunchKernelExC(&config, kernel.entry, arguments);
}

inline bool MeansNoCode(Error error) {
  return error == cudaErrorNoKernelImageForDevice || error == cudaErrorInvalidDeviceFunction;
}

// A block gets 48 KB without asking. What it is allowed does not change what a launch takes.
inline constexpr int64_t kPlainSharedBytes = 48 << 10;

inline Error AllowSharedBytes(const Kernel& kernel, int64_t most) {
  cudaFuncAttributes attributes{};
  if (const Error error = cudaFuncGetAttributes(&attributes, kernel.entry)) return error;
  return cudaFuncSetAttribute(kernel.entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              static_cast<int>(most - attributes.sharedSizeBytes));
}

inline Error Encode(const BoxedTensor& tensor, TensorMap* map) {
  constexpr int kRank = BoxedTensor::kRank;
  cuuint64_t shape[kRank];
  cuuint64_t strides[kRank - 1];
  cuuint32_t box[kRank];
  const cuuint32_t steps[kRank] = {1, 1, 1, 1};
  std::copy_n(tensor.shape, kRank, shape);
  std::copy_n(tensor.strides, kRank - 1, strides);
  std::copy_n(tensor.box, kRank, box);
  CUtensorMap encoded{};
  static_assert(sizeof(encoded) == sizeof(*map));
  const CUresult result = cu.encode_tensor(
      &encoded, CU_TENSOR_MAP_DATA_TYPE_UINT16, kRank, const_cast<void*>(tensor.data), shape,
      strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  std::memcpy(map, &encoded, sizeof(encoded));
  return FromDriver(result);
}

inline Error AllocatePinned(void** data, size_t bytes) {
  return cudaHostAlloc(data, bytes, cudaHostAllocPortable | cudaHostAllocMapped);
}
inline Error FreePinned(void* data) { return cudaFreeHost(data); }

// False for an address that the runtime does not know. Otherwise `reachable` is for `device`, which
// is the current one.
inline bool KnowsAddress(const void* address, int device, bool* reachable) {
  cudaPointerAttributes memory{};
  if (cudaPointerGetAttributes(&memory, address) != cudaSuccess) return false;
  *reachable = memory.devicePointer == address || memory.type == cudaMemoryTypeManaged ||
               (memory.type == cudaMemoryTypeDevice && memory.device == device);
  return memory.type != cudaMemoryTypeUnregistered;
}

inline CUdeviceptr DeviceAddress(void* data) { return reinterpret_cast<CUdeviceptr>(data); }

inline Error ReserveAddresses(void** data, size_t bytes, size_t alignment) {
  CUdeviceptr first = 0;
  const CUresult result = cu.reserve(&first, bytes, alignment, 0, 0);
  *data = reinterpret_cast<void*>(first);  // NOLINT(performance-no-int-to-ptr)
  return FromDriver(result);
}
inline Error ReleaseAddresses(void* data, size_t bytes) {
  return FromDriver(cu.free_addresses(DeviceAddress(data), bytes));
}

// Each piece is an allocation, since only a whole one can be unmapped. Setting the access is what
// waits for the device, so it is done once.
inline Error Map(void* first, size_t piece_bytes, size_t count, int device) {
  const CUmemAllocationProp memory = MemoryOf(device);
  const CUdeviceptr begin = DeviceAddress(first);
  CUresult result = CUDA_SUCCESS;
  size_t mapped = 0;
  while (mapped < count && result == CUDA_SUCCESS) {
    CUmemGenericAllocationHandle handle = 0;
    result = cu.create(&handle, piece_bytes, &memory, 0);
    if (result != CUDA_SUCCESS) break;
    result = cu.map(begin + mapped * piece_bytes, piece_bytes, 0, handle, 0);
    cu.release(handle);  // The mapping keeps the memory.
    if (result == CUDA_SUCCESS) ++mapped;
  }
  const CUmemAccessDesc access{memory.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  if (result == CUDA_SUCCESS) result = cu.set_access(begin, count * piece_bytes, &access, 1);
  while (result != CUDA_SUCCESS && mapped > 0)
    cu.unmap(begin + --mapped * piece_bytes, piece_bytes);
  return FromDriver(result);
}
inline Error Unmap(void* data, size_t bytes) {
  return FromDriver(cu.unmap(DeviceAddress(data), bytes));
}

}  // namespace kvs::gpu::runtime
