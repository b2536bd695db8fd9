// A vendor's runtime on the emulator, so that the real lib/gpu/target/driver.cc runs in tests.
//
// The emulator keeps the rules of streams, events, captures and memory. The mock adds those of the
// runtime: each thread's device, capture mode and last error, and what only one vendor has.
#pragma once

#include <functional>
#include <mutex>

#include "gpu/runtime/driver.h"
#include "gpu_emulator/settings.h"

#include KVS_RUNTIME_HEADER

namespace kvs::mock {

using Error = gpu::runtime::Error;
using VendorStream = KVS_RUNTIME(Stream_t);

inline constexpr Error kSuccess = KVS_RUNTIME(Success);
inline constexpr Error kInvalidValue = KVS_RUNTIME(ErrorInvalidValue);

// What tests set and read.
struct Machine {
  Error start_error = kSuccess;   // Of counting the devices.
  int driver_version = 13'000;    // CUDA's; 0 for no driver.
  Error access_error = kSuccess;  // Of cuMemSetAccess.
  Error query_error = kSuccess;   // Of querying an event.
  int access_calls = 0;
  int memory_handles = 0;  // That are not released, or still mapped.
};
extern Machine machine;

// Each vendor defines these. A thread of CUDA's begins with no device, which is -1.
extern const emulator::Layout kLayout;
extern thread_local int current_device;

int DeviceCount();
gpu::Driver& Hardware(int device);
// The thread's device. As in the runtimes, a thread that has none is given device 0.
gpu::Driver& Hardware();
// Guards the mocks' tables, and `machine`.
std::unique_lock<std::mutex> Lock();

// These make a failure the thread's last error.
Error Return(Error error);
Error Return(gpu::DriverResult result);
// For a call that a capture which is not relaxed forbids, unless the thread's mode is relaxed.
Error Unsafe(const std::function<gpu::DriverResult()>& call);

const gpu::Kernel* KernelAt(const void* entry);
Error Launch(const void* entry, dim3 grid, dim3 block, void** arguments, size_t shared_bytes,
             VendorStream stream);
Error AllocatePinned(void** data, size_t bytes);
Error FreePinned(void* data);
// The device whose memory that is, or -1.
int OwnerOf(const void* address);
Error CaptureInfo(VendorStream stream, KVS_RUNTIME(StreamCaptureStatus) * status,
                  unsigned long long* id);  // NOLINT(google-runtime-int)

}  // namespace kvs::mock
