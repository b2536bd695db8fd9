// ggml's buffer interface. A buffer reserves all that ggml asks for, but the tensors that become
// layers never touch their part.
#pragma once

#include "cache.h"

namespace kvs_ggml {

// Null if memory ran out.
ggml_backend_buffer_t NewBuffer(Device& device, size_t bytes);

// The cache that holds a tensor or its root; null if that is not in one of the device's caches.
Cache* CacheOf(Device& device, const ggml_tensor* tensor);

}  // namespace kvs_ggml
