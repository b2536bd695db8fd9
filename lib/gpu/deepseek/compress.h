// The transforms of vectors, and the window compressor. See Backend for the contracts.
#pragma once

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

Status TransformVectors(Queue& queue, const TransformArgs& args);
Status Compress(Queue& queue, const CompressArgs& args);

}  // namespace kvs::gpu
