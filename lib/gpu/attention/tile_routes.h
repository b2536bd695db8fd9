// Chooses how a pass's keys and values become operands, and lays out its shared memory.
#pragma once

#include "backend/dispatch.h"
#include "gpu/attention/attention_params.h"

namespace kvs::gpu {

// Whether every row of the pass is of that type, and can be copied in chunks of 16 bytes.
bool RowsLieInChunks(const AttentionCall& call, const KeyPass& pass, int side, Type type);

// Whether a TileShape that is `plain` can take the pass, with operands of that type.
bool IsPlain(const AttentionCall& call, const KeyPass& pass, Type type);

// If even the least memory is more than the device has, that is what it gives.
TileMemory PlanTileMemory(const DeviceInfo& device, const TileShape& shape,
                          const AttentionCall& call, const KeyPass& pass);

}  // namespace kvs::gpu
