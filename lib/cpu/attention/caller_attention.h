// Attention over a batch that the caller describes in tensors. See Backend for the contracts.
#pragma once

#include "backend/sparse_args.h"
#include "cpu/runtime/machine.h"

namespace kvs::cpu {

Status AttendCallerKeys(Machine machine, AttentionArgs args, const CallerBatch& batch,
                        const SparseArgs* sparse);

}  // namespace kvs::cpu
