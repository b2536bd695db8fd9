// Scores an index with a small codebook: a query becomes one table of bytes for each block, and a
// byte shuffle looks up a whole vector of tokens.
#pragma once

#include "cpu/runtime/kernels/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

// Turns a rotated query into its tables, in place. A score is then gain * sum + offset.
void BuildTables(const CpuCodec& index, float* query, float* temporary, float& gain, float& offset);

void ScanByTables(const Tile& tile, const QuerySet& queries, const ScoreBuffers& buffers,
                  const ScoreOutput& output);

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
