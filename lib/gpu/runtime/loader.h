// Loads a backend library and opens one of its devices.
#pragma once

#include <string_view>

#include "backend/backend.h"
#include "gpu/runtime/driver.h"

namespace kvs::gpu {

// "cuda" or "hip", then optionally ":" and a number.
StatusOr<Device> ParseDevice(std::string_view name);

StatusOr<Driver*> LoadDriver(Device device);

}  // namespace kvs::gpu
