// The export that makes the emulator a backend library. It is compiled once for each lane layout.
#include "gpu/primitives/kernel.h"
#include "gpu_emulator/device.h"

extern "C" __attribute__((visibility("default"))) void kvs_open_driver(
    int version, int device, kvs::gpu::Driver** driver, kvs::gpu::DriverResult* result) {
  using kvs::emulator::Layout;
#if KVS_LAYOUT_MMA
  constexpr Layout kLayout = Layout::kMma;
#elif KVS_LAYOUT_MFMA
  constexpr Layout kLayout = Layout::kMfma;
#else
  constexpr Layout kLayout = Layout::kWmma;
#endif
  if (version != kvs::gpu::kDriverVersion) {
    *result = {kvs::gpu::DriverResult::kUnavailable, "the emulator is from another release"};
    return;
  }
  *result = kvs::emulator::OpenDevice(kLayout, kvs::gpu::listed_kernels, device, driver);
}
