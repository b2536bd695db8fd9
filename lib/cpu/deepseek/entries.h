// The operations on entries. See backend/deepseek_args.h for the contracts.
#pragma once

#include "backend/deepseek_args.h"
#include "cpu/runtime/machine.h"

namespace kvs::cpu {

Status ScoreEntries(Machine machine, const IndexerArgs& args);
Status Compress(Machine machine, const CompressArgs& args);
Status AttendLatent(Machine machine, const LatentArgs& args);
void TransformVectors(Machine machine, const TransformArgs& args);

}  // namespace kvs::cpu
