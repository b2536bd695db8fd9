// The operations on entries. See backend/entry_arguments.h for the contracts.
#pragma once

#include "backend/entry_arguments.h"
#include "cpu/machine.h"

namespace kvs::cpu {

Status ScoreEntries(Machine machine, const IndexerArgs& args);
Status Compress(Machine machine, const CompressArgs& args);
Status AttendLatent(Machine machine, const LatentArgs& args);
void TransformVectors(Machine machine, const TransformArgs& args);

}  // namespace kvs::cpu
