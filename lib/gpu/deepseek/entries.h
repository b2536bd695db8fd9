// The operations on entries. See Backend for the contracts.
#pragma once

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

Status TransformVectors(Queue& queue, const TransformArgs& args);
Status Compress(Queue& queue, const CompressArgs& args);

Status ScoreEntries(Queue& queue, const IndexerArgs& args);

Status AttendLatent(Queue& queue, const LatentArgs& args);

}  // namespace kvs::gpu
