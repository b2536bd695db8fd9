// What the indexer's tiled and general kernels share: a row's live entries, and its columns.
#pragma once

#include "gpu/deepseek/indexer_params.h"
#include "gpu/deepseek/kernels/entry_lookup.h"

namespace kvs::gpu {

KVS_DEVICE ScoredRow CheckedScoredRow(const IndexerHeadsParams& params, int64_t row) {
  const IndexerRun& run = params.run;
  const int request = RequestOfRow(params.ragged, row);
  if (request < 0) return {};
  const int capacity = EntryCapacity(run.entries, request);
  const int64_t half = run.selects ? capacity : run.scores.shape[1] / 2;
  const int64_t base = run.selects ? 0 : IntegerOf(params.base, request);
  const int64_t cutoff = IntegerOf(params.cutoff, row);
  const int64_t live = std::max(base, cutoff);
  if (base >= 0 && cutoff >= 0 && live <= capacity && base <= half && live - base <= half)
    return {static_cast<int32_t>(live), static_cast<int32_t>(base), request};
  Report(run.faults, Fault::kPosition, request);
  return {};
}

// For every thread of a kernel that lays out heads.
KVS_DEVICE void DescribeScoredRow(const IndexerHeadsParams& params) {
  if (BlockY() != 0) return;
  const int64_t row = params.run.first_row + BlockX();
  if (ThreadIndex() == 0) params.run.scored[BlockX()] = CheckedScoredRow(params, row);
  if (row == 0) ReportBadOffsets(params.ragged, IndexerHeadsParams::kThreads, params.run.faults);
}

// Likewise, and first. True if a step's batch leaves the block's row out.
KVS_DEVICE bool SkipsRow(const IndexerHeadsParams& params) {
  if (!IsUnusedRow(params.ragged.owners, params.run.first_row + BlockX())) return false;
  if (BlockY() + ThreadIndex() == 0) params.run.scored[BlockX()] = {0, 0, -1};
  return true;
}

// Twice the ReLU, in one instruction that also keeps a NaN.
KVS_DEVICE float DoubledRelu(float x) { return x + fabsf(x); }

// An entry that was not `found` scores 0, and is never selected.
KVS_DEVICE void WriteEntryScore(const IndexerRun& run, int row, ScoredRow scored, int64_t entry,
                                bool found, float score) {
  if (entry >= scored.live) return;
  if (!found) {
    Report(run.faults, Fault::kPage);
    score = run.selects ? std::numeric_limits<float>::quiet_NaN() : 0;
  }
  const bool fresh = !run.selects && entry >= scored.base;
  WriteFloat(run.scores.type, score, run.scores.At(row),
             fresh ? run.scores.shape[1] / 2 + entry - scored.base : entry);
}

// The blocks along x share the work.
KVS_DEVICE void ZeroDeadColumns(const IndexerRun& run, int row) {
  if (run.selects) return;
  const ScoredRow scored = run.scored[row];
  if (scored.request < 0) return;
  const int64_t half = run.scores.shape[1] / 2;
  KVS_NO_UNROLL
  for (int64_t column = int64_t{BlockX()} * kIndexerEntries + ThreadIndex(); column < half;
       column += int64_t{GridX()} * kIndexerEntries) {
    if (column >= scored.base) WriteFloat(run.scores.type, 0, run.scores.At(row), column);
    if (column >= scored.live - scored.base)
      WriteFloat(run.scores.type, 0, run.scores.At(row), half + column);
  }
}

}  // namespace kvs::gpu
