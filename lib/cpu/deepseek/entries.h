// The operations on entries. See backend/deepseek_args.h for the contracts.
#pragma once

#include "backend/deepseek_args.h"
#include "cpu/runtime/kernels.h"
#include "cpu/runtime/machine.h"

namespace kvs::cpu {

Status ScoreEntries(Machine machine, const IndexerArgs& args);
Status Compress(Machine machine, const CompressArgs& args);
Status AttendLatent(Machine machine, const LatentArgs& args);
void TransformVectors(Machine machine, const TransformArgs& args);

// Encodes one row of a packed format, which Kernels::expand_entry decodes.
// Overwrites `values`. `codes` is aligned to two bytes.
void PackRow(const Kernels& kernels, const Codec& codec, float* values, uint8_t* codes,
             uint8_t* scales);

// The pages of a cache's entry layers.
void WriteEntryPages(Machine machine, const WriteArgs& args);
void ReadEntryPages(Machine machine, const ReadArgs& args);

}  // namespace kvs::cpu
