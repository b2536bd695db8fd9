// The backend of NVIDIA and AMD GPUs.
#pragma once

#include <memory>
#include <string_view>

#include "backend/backend.h"

namespace kvs::gpu {

// `device` is a name such as "cuda:1".
StatusOr<std::shared_ptr<Backend>> MakeBackend(std::string_view device, uint64_t disabled_kernels);

}  // namespace kvs::gpu
