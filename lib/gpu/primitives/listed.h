// The kernels of this backend library. It needs no device compiler.
#pragma once

#include "gpu/runtime/driver.h"

namespace kvs::gpu {

// Complete once the library has been loaded.
inline const Kernel* listed_kernels = nullptr;

}  // namespace kvs::gpu
