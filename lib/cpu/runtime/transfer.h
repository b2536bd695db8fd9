// Copies between pages and a caller's memory.
#pragma once

#include "backend/transfer.h"
#include "cpu/runtime/executor.h"

namespace kvs::cpu {

void CopyToHost(const DeviceBlocks& blocks, uint8_t* host);
Status FillFromHost(Executor& executor, const FillArgs& args);

}  // namespace kvs::cpu
