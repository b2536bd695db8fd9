// Copies between a GPU's pages and the host. Each has finished when it returns.
#pragma once

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

Status CopyToHost(Queue& queue, const DeviceBlocks& blocks, uint8_t* host);
Status FillFromHost(Queue& queue, Runtime& runtime, const FillArgs& args);

}  // namespace kvs::gpu
