// The backend of NVIDIA and AMD GPUs, and the loader of their libraries.
#pragma once

#include <memory>
#include <string_view>
#include "gpu/runtime/driver.h"

#include "backend/backend.h"

namespace kvs::gpu {

// `device` is a name such as "cuda:1".
StatusOr<std::shared_ptr<Backend>> MakeBackend(std::string_view device, uint64_t disabled_kernels);

// "cuda" or "hip", then optionally ":" and a number.
StatusOr<Device> ParseDevice(std::string_view name);

StatusOr<Driver*> LoadDriver(Device device);

}  // namespace kvs::gpu
