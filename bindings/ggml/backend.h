// ggml's backend interface: which nodes of a graph come here, and how they are computed.
#pragma once

#include "device.h"

namespace kvs_ggml {

bool Claims(Device& device, const ggml_tensor& node) noexcept;

// One for each llama.cpp context. Null if memory ran out.
ggml_backend_t NewBackend(Device& device);

// llama.cpp's ggml_backend_set_n_threads, which it calls before every graph. Graphs are reused, so
// this is the only sign that the masks are new.
void BeginGraph(ggml_backend_t backend, int threads);

}  // namespace kvs_ggml
