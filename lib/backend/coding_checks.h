// Checking the input of WritePages, Encode, Rotate and the kernels over entries.
#pragma once

#include "backend/backend.h"

namespace kvs {

// A GPU's kernels make this check as they read, which saves a launch.
inline Status CheckBeforeCoding(Backend& backend, const Tensor& floats, float limit,
                                Stream stream) {
  if (backend.device().type != kHostDevice.type) return OkStatus();
  return backend.CheckMagnitudes(floats, limit, stream);
}

}  // namespace kvs
