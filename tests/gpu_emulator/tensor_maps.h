// Tensor maps. The hardware's encoding is secret, so here a map holds the description itself.
#pragma once

#include "gpu/runtime/driver.h"

namespace kvs::emulator {

gpu::DriverResult EncodeTensor(const gpu::BoxedTensor& tensor, gpu::TensorMap* map);
// False if it is not a map that EncodeTensor made.
bool DecodeTensor(const gpu::TensorMap& map, gpu::BoxedTensor* tensor);

}  // namespace kvs::emulator
