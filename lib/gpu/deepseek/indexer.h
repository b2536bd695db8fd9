// The indexer's scores and its top-k. See Backend for the contract.
#pragma once

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

Status ScoreEntries(Queue& queue, const IndexerArgs& args);

}  // namespace kvs::gpu
