// The calls that are NVIDIA's own, with the driver's functions for contexts, mappings and tensors.
#include <algorithm>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "gpu/mocks/mock.h"

namespace kvs::mock {

const emulator::Layout kLayout = emulator::Layout::kMma;
thread_local int current_device = -1;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,google-runtime-int,*-int-to-ptr)
namespace {

constexpr CUresult kRefused = CUDA_ERROR_INVALID_VALUE;

// Memory from cuMemCreate. The emulator gets it only once its access is set, so until then a kernel
// that touches it faults.
struct Allocation {
  int device = 0;
  size_t bytes = 0;
  int references = 1;  // The handle, and the mapping.
  bool accessible = false;
};

struct Tables {
  std::map<CUdeviceptr, Allocation*> mappings;
  size_t inaccessible_bytes = 0;
  std::map<std::pair<int, const void*>, int> allowed_shared_bytes;  // By device and kernel.
};

// It is never destroyed, since static objects may still make calls.
Tables& Known() {
  static auto* const tables = new Tables;
  return *tables;
}

CUresult ToDriver(gpu::DriverResult result) {
  if (result.kind == gpu::DriverResult::kOutOfMemory) return CUDA_ERROR_OUT_OF_MEMORY;
  return result.ok() ? CUDA_SUCCESS : kRefused;
}

int CapabilityOf(const gpu::Driver& hardware) {
  return std::stoi(hardware.properties().architecture + std::string_view("sm_").size());
}

// A context's handle is its device's number and one.
CUresult GetContext(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(intptr_t{current_device + 1});
  return CUDA_SUCCESS;
}
CUresult SetContext(CUcontext context) {
  current_device = static_cast<int>(reinterpret_cast<intptr_t>(context)) - 1;
  return CUDA_SUCCESS;
}
CUresult RetainContext(CUcontext* context, CUdevice device) {
  *context = reinterpret_cast<CUcontext>(intptr_t{device + 1});
  return CUDA_SUCCESS;
}
CUresult GetDevice(CUdevice* device, int number) {
  *device = number;
  return number >= 0 && number < DeviceCount() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}
CUresult GetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  *value = Hardware(device).properties().granule_bytes > 0 ? 1 : 0;
  return attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED ? CUDA_SUCCESS
                                                                              : kRefused;
}

CUresult GetGranularity(size_t* bytes, const CUmemAllocationProp* memory,
                        CUmemAllocationGranularity_flags /*which*/) {
  *bytes = Hardware(memory->location.id).properties().granule_bytes;
  return CUDA_SUCCESS;
}
CUresult Reserve(CUdeviceptr* first, size_t bytes, size_t alignment, CUdeviceptr /*hint*/,
                 unsigned long long flags) {
  if (flags != 0 || (alignment & (alignment - 1)) != 0) return kRefused;
  void* data = nullptr;
  const CUresult result = ToDriver(Hardware().ReserveAddresses(static_cast<int64_t>(bytes), &data));
  *first = reinterpret_cast<CUdeviceptr>(data);
  return result;
}
CUresult FreeAddresses(CUdeviceptr first, size_t bytes) {
  Hardware().ReleaseAddresses(reinterpret_cast<void*>(first), static_cast<int64_t>(bytes));
  return CUDA_SUCCESS;
}

CUresult Create(CUmemGenericAllocationHandle* handle, size_t bytes,
                const CUmemAllocationProp* memory, unsigned long long flags) {
  gpu::Driver& hardware = Hardware(memory->location.id);
  if (flags != 0 || memory->type != CU_MEM_ALLOCATION_TYPE_PINNED ||
      memory->location.type != CU_MEM_LOCATION_TYPE_DEVICE || bytes == 0 ||
      bytes % hardware.properties().granule_bytes != 0) {
    return kRefused;
  }
  const auto lock = Lock();
  int64_t free_bytes = 0;
  int64_t total_bytes = 0;
  if (const CUresult result = ToDriver(hardware.MemoryInfo(&free_bytes, &total_bytes)))
    return result;
  if (Known().inaccessible_bytes + bytes > static_cast<size_t>(free_bytes))
    return CUDA_ERROR_OUT_OF_MEMORY;
  Known().inaccessible_bytes += bytes;
  ++machine.memory_handles;
  *handle = reinterpret_cast<uintptr_t>(new Allocation{memory->location.id, bytes});
  return CUDA_SUCCESS;
}
void Drop(Allocation* allocation) {
  if (--allocation->references > 0) return;
  Known().inaccessible_bytes -= allocation->bytes;
  --machine.memory_handles;
  delete allocation;
}
CUresult Release(CUmemGenericAllocationHandle handle) {
  const auto lock = Lock();
  Drop(reinterpret_cast<Allocation*>(handle));
  return CUDA_SUCCESS;
}
CUresult Map(CUdeviceptr first, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
             unsigned long long flags) {
  const auto lock = Lock();
  auto* allocation = reinterpret_cast<Allocation*>(handle);
  if (offset != 0 || flags != 0 || bytes != allocation->bytes ||
      !Known().mappings.emplace(first, allocation).second) {
    return kRefused;
  }
  ++allocation->references;
  return CUDA_SUCCESS;
}
CUresult SetAccess(CUdeviceptr first, size_t bytes, const CUmemAccessDesc* access, size_t count) {
  const auto lock = Lock();
  ++machine.access_calls;
  if (machine.access_error != kSuccess) return static_cast<CUresult>(machine.access_error);
  if (count != 1 || access->flags != CU_MEM_ACCESS_FLAGS_PROT_READWRITE) return kRefused;
  for (CUdeviceptr next = first; next != first + bytes;) {  // It must be whole mappings.
    const auto found = Known().mappings.find(next);
    if (found == Known().mappings.end() || found->second->device != access->location.id)
      return kRefused;
    Allocation& allocation = *found->second;
    if (!std::exchange(allocation.accessible, true)) {
      Known().inaccessible_bytes -= allocation.bytes;
      if (!Hardware(allocation.device)
               .Map(reinterpret_cast<void*>(next), static_cast<int64_t>(allocation.bytes), 1)
               .ok()) {
        std::abort();
      }
    }
    next += allocation.bytes;
  }
  return CUDA_SUCCESS;
}
CUresult Unmap(CUdeviceptr first, size_t bytes) {
  const auto lock = Lock();
  const auto found = Known().mappings.find(first);
  if (found == Known().mappings.end() || found->second->bytes != bytes) return kRefused;
  Allocation* allocation = found->second;
  Known().mappings.erase(found);
  if (std::exchange(allocation->accessible, false)) {
    Hardware(allocation->device).Unmap(reinterpret_cast<void*>(first), static_cast<int64_t>(bytes));
    Known().inaccessible_bytes += bytes;
  }
  Drop(allocation);
  return CUDA_SUCCESS;
}

// The emulator has only this kind of map.
CUresult EncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank, void* data,
                     const cuuint64_t* shape, const cuuint64_t* strides, const cuuint32_t* box,
                     const cuuint32_t* steps, CUtensorMapInterleave interleave,
                     CUtensorMapSwizzle swizzle, CUtensorMapL2promotion /*promotion*/,
                     CUtensorMapFloatOOBfill fill) {
  if (reinterpret_cast<uintptr_t>(map) % 64 != 0 || type != CU_TENSOR_MAP_DATA_TYPE_UINT16 ||
      rank != gpu::BoxedTensor::kRank || interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
      swizzle != CU_TENSOR_MAP_SWIZZLE_128B || fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE ||
      std::count(steps, steps + rank, 1U) != rank) {
    return kRefused;
  }
  gpu::BoxedTensor tensor{};
  tensor.data = data;
  std::copy_n(shape, rank, tensor.shape);
  std::copy_n(strides, rank - 1, tensor.strides);
  std::copy_n(box, rank, tensor.box);
  return ToDriver(Hardware().Encode(tensor, reinterpret_cast<gpu::TensorMap*>(map)));
}

// The function must have the type that the vendor's header gives it.
template <class Function>
void* As(Function function) {
  return reinterpret_cast<void*>(function);
}

void* DriverFunction(std::string_view name) {
  const std::map<std::string_view, void*> functions = {
      {"cuCtxGetCurrent", As<PFN_cuCtxGetCurrent_v4000>(GetContext)},
      {"cuCtxSetCurrent", As<PFN_cuCtxSetCurrent_v4000>(SetContext)},
      {"cuDeviceGet", As<PFN_cuDeviceGet_v2000>(GetDevice)},
      {"cuDeviceGetAttribute", As<PFN_cuDeviceGetAttribute_v2000>(GetAttribute)},
      {"cuDevicePrimaryCtxRetain", As<PFN_cuDevicePrimaryCtxRetain_v7000>(RetainContext)},
      {"cuMemGetAllocationGranularity",
       As<PFN_cuMemGetAllocationGranularity_v10020>(GetGranularity)},
      {"cuMemAddressReserve", As<PFN_cuMemAddressReserve_v10020>(Reserve)},
      {"cuMemAddressFree", As<PFN_cuMemAddressFree_v10020>(FreeAddresses)},
      {"cuMemCreate", As<PFN_cuMemCreate_v10020>(Create)},
      {"cuMemRelease", As<PFN_cuMemRelease_v10020>(Release)},
      {"cuMemMap", As<PFN_cuMemMap_v10020>(Map)},
      {"cuMemUnmap", As<PFN_cuMemUnmap_v10020>(Unmap)},
      {"cuMemSetAccess", As<PFN_cuMemSetAccess_v10020>(SetAccess)},
      {"cuTensorMapEncodeTiled", As<PFN_cuTensorMapEncodeTiled_v12000>(EncodeTiled)}};
  return functions.contains(name) ? functions.at(name) : nullptr;
}

}  // namespace

extern "C" {

Error cudaDriverGetVersion(int* version) {
  *version = machine.driver_version;
  return kSuccess;
}
Error cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                       unsigned long long /*flags*/,
                                       cudaDriverEntryPointQueryResult* /*status*/) {
  if (static_cast<int>(version) > machine.driver_version) return Return(kInvalidValue);
  *function = DriverFunction(name);
  return kSuccess;
}

Error cudaGetDeviceProperties(cudaDeviceProp* all, int device) {
  const gpu::DeviceProperties& properties = Hardware(device).properties();
  std::snprintf(all->name, sizeof(all->name), "%.200s behind a mock", properties.name);
  all->major = CapabilityOf(Hardware(device)) / 10;
  all->minor = CapabilityOf(Hardware(device)) % 10;
  all->multiProcessorCount = properties.processors;
  all->warpSize = properties.lanes;
  all->sharedMemPerBlock = 48 << 10;
  all->sharedMemPerBlockOptin = properties.shared_bytes;
  return kSuccess;
}
Error cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*device*/) {
  *value = attribute == cudaDevAttrMemoryPoolsSupported ? 1 : 0;
  return kSuccess;
}

Error cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void* entry) {
  if (KernelAt(entry) == nullptr) return Return(cudaErrorNoKernelImageForDevice);
  *attributes = {};
  attributes->ptxVersion = CapabilityOf(Hardware());
  return kSuccess;
}
Error cudaFuncSetAttribute(const void* entry, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize ||
      value > Hardware().properties().shared_bytes) {
    return Return(kInvalidValue);
  }
  const auto lock = Lock();
  Known().allowed_shared_bytes[{current_device, entry}] = value;
  return kSuccess;
}
Error cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* entry, void** arguments) {
  if (config->numAttrs > 0 && CapabilityOf(Hardware()) < 90) return Return(cudaErrorNotSupported);
  auto lock = Lock();
  const int allowed =
      Known().allowed_shared_bytes.try_emplace({current_device, entry}, 48 << 10).first->second;
  lock.unlock();
  if (config->dynamicSmemBytes > static_cast<size_t>(allowed)) return Return(kInvalidValue);
  return Launch(entry, config->gridDim, config->blockDim, arguments, config->dynamicSmemBytes,
                config->stream);
}

Error cudaHostAlloc(void** data, size_t bytes, unsigned /*flags*/) {
  return AllocatePinned(data, bytes);
}
Error cudaFreeHost(void* data) { return FreePinned(data); }

// No device has access to its peers.
Error cudaPointerGetAttributes(cudaPointerAttributes* memory, const void* address) {
  *memory = {};
  memory->device = OwnerOf(address);
  if (memory->device < 0) return kSuccess;
  memory->type = cudaMemoryTypeDevice;
  if (memory->device == current_device) memory->devicePointer = const_cast<void*>(address);
  return kSuccess;
}

Error cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                               unsigned long long* id, cudaGraph_t* /*graph*/,
                               const cudaGraphNode_t** /*nodes*/,
#if CUDART_VERSION >= 13000
                               const cudaGraphEdgeData** /*edges*/,
#endif
                               size_t* /*count*/) {
  return CaptureInfo(stream, status, id);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name,google-runtime-int,*-int-to-ptr)

}  // namespace kvs::mock
