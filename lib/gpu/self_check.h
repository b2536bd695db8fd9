// Runs a small known case through each family of fast kernels, once for each device in a process.
#pragma once

#include "gpu/gpu.h"

namespace kvs::gpu {

// The KernelFamily bits of those that disagreed.
StatusOr<uint64_t> FailingFamilies(const Gpu& gpu);

}  // namespace kvs::gpu
