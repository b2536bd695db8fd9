// The self-checks of kIndexerKernels and kLatentKernels, against the host's arithmetic.
#pragma once

#include "gpu/runtime/gpu.h"

namespace kvs::gpu {

StatusOr<bool> IndexerAgrees(const Gpu& gpu);
StatusOr<bool> LatentAgrees(const Gpu& gpu);

}  // namespace kvs::gpu
