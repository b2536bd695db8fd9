// The emulator as a Driver.
#pragma once

#include "gpu/runtime/driver.h"
#include "gpu_emulator/settings.h"

namespace kvs::emulator {

// Each opening reads the settings again, and clears a fault that some call has returned, so that
// tests can share a process. A fault that no call returned makes the process fail as it exits.
gpu::DriverResult OpenDevice(Layout layout, const gpu::Kernel* kernels, int number,
                             gpu::Driver** driver);

}  // namespace kvs::emulator
