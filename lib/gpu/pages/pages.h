// Writing, sealing and reading pages. See Backend for the contracts.
#pragma once

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

// Takes no scratch memory. A value that the layer cannot hold is reported, and stored as 0.
Status WritePages(Queue& queue, const WriteArgs& args);
Status ReadPages(Queue& queue, const ReadArgs& args);

}  // namespace kvs::gpu
