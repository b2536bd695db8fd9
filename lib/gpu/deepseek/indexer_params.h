// The indexer takes a run of rows at a time: one kernel lays out their queries, and another scores.
#pragma once

#include "gpu/deepseek/entries_params.h"
#include "gpu/runtime/faults.h"

namespace kvs::gpu {

inline constexpr int kIndexerHeads = 16;     // In a tile.
inline constexpr int kIndexerEntries = 192;  // That a block scores at a time.
inline constexpr int kTiledIndexerDim = 128;

// The checked range of entries that a row scores. It is empty for a bad row.
struct ScoredRow {
  int32_t live;
  int32_t base;
  int32_t request;  // -1 for a row that a step leaves out.
};

// Query heads for the matrix instructions. Each value is split into a 16-bit high term and a 16-bit
// remainder, whose product is skipped where it is zero.
struct alignas(128) HeadTile {
  uint16_t terms[2][kIndexerHeads * kTiledIndexerDim];
  float weights[kIndexerHeads];
  int32_t term_count;
};

// For the general kernel, a tile is [dim + 1, 16] f32: the heads' channels, then their weights.
constexpr int64_t HeadTileBytes(Type operands, int dim) {
  return operands == Type::kF32 ? sizeof(float) * kIndexerHeads * (dim + 1) : sizeof(HeadTile);
}

struct IndexerRun {
  EntrySource entries;
  int64_t first_row = 0;
  int rows = 0;
  int head_tiles = 0;
  ScoredRow* scored = nullptr;  // [rows]
  uint8_t* heads = nullptr;     // [rows, head_tiles] tiles
  Tensor scores;                // [rows, columns]
  bool selects = false;         // If so, column c is entry c, and dead columns are not written.
  FaultWord faults;
};

// A block for each (row, tile of heads). The variant is the operands' Type.
struct IndexerHeadsParams {
  static constexpr char kName[] = "indexer_heads";
  static constexpr int kThreads = 256;
  static constexpr int kRotators = 4;  // For f32: warps, each with 2 * dim floats of shared memory.

  IndexerRun run;
  RaggedRows ragged;
  Tensor queries;
  Tensor weights;
  Tensor cutoff;
  Tensor base;
  int query_alignment = 1;
};

// Blocks stride over the entries along x, and each takes a group of rows along y. The variant is
// the operands' Type, and with f32 a group is one row.
struct IndexerScoresParams {
  static constexpr char kName[] = "indexer_scores";

  IndexerRun run;
  int group_rows = 1;
};

}  // namespace kvs::gpu
