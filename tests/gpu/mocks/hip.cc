// The calls that are AMD's own.
#include "gpu/mocks/mock.h"

namespace kvs::mock {

const emulator::Layout kLayout = emulator::Layout::kMfma;
thread_local int current_device = 0;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,google-runtime-int)
extern "C" {

Error hipGetDevice(int* device) {
  *device = current_device;
  return kSuccess;
}
Error hipSetDevice(int device) {
  if (device < 0 || device >= DeviceCount()) return Return(hipErrorInvalidDevice);
  current_device = device;
  return kSuccess;
}

Error hipGetDeviceProperties(hipDeviceProp_t* all, int device) {
  const gpu::DeviceProperties& properties = Hardware(device).properties();
  std::snprintf(all->name, sizeof(all->name), "%.200s behind a mock", properties.name);
  std::snprintf(all->gcnArchName, sizeof(all->gcnArchName), "%s:sramecc+:xnack-",
                properties.architecture);
  all->multiProcessorCount = properties.processors;
  all->warpSize = properties.lanes;
  all->sharedMemPerBlock = properties.shared_bytes;
  return kSuccess;
}
Error hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int /*device*/) {
  *value = attribute == hipDeviceAttributeMemoryPoolsSupported ? 1 : 0;
  return kSuccess;
}

Error hipFuncGetAttributes(hipFuncAttributes* /*attributes*/, const void* entry) {
  return Return(KernelAt(entry) != nullptr ? kSuccess : hipErrorInvalidDeviceFunction);
}
Error hipLaunchKernel(const void* entry, dim3 grid, dim3 block, void** arguments,
                      size_t shared_bytes, hipStream_t stream) {
  return Launch(entry, grid, block, arguments, shared_bytes, stream);
}

Error hipHostMalloc(void** data, size_t bytes, unsigned /*flags*/) {
  return AllocatePinned(data, bytes);
}
Error hipHostFree(void* data) { return FreePinned(data); }

Error hipPointerGetAttributes(hipPointerAttribute_t* memory, const void* address) {
  *memory = {};
  memory->device = OwnerOf(address);
  if (memory->device < 0) return Return(HIP_VERSION_MAJOR < 6 ? kInvalidValue : kSuccess);
  memory->devicePointer = const_cast<void*>(address);
  return kSuccess;
}

Error hipStreamGetCaptureInfo(hipStream_t stream, hipStreamCaptureStatus* status,
                              unsigned long long* id) {
  return CaptureInfo(stream, status, id);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name,google-runtime-int)

}  // namespace kvs::mock
