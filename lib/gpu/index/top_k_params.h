// Exact top-k. A score and its column make one 64-bit rank, so that no two of a row are equal and a
// larger one is chosen first. Rank 0 is an empty place.
#pragma once

#include "core/tensor_view.h"
#include "gpu/runtime/faults.h"

namespace kvs::gpu {

inline constexpr int kTopKThreads = 256;

// Rows are the tensors' vectors, in row-major order.
struct TopKOutput {
  Tensor indices;           // [..., k] integers
  Tensor values;            // [..., k] f32, or not given.
  int64_t first_index = 0;  // That of column 0.
  const int64_t* wanted =
      nullptr;  // How many places to fill, along the last axis but one; or null.
};

// [rows, runs, length]
struct RankRuns {
  constexpr int64_t row_ranks() const { return runs * length; }

  uint64_t* data = nullptr;
  int64_t runs = 0;
  int64_t length = 0;
};

// A block reads one chunk of a row once, and keeps its best. Shared memory holds `capacity` ranks.
struct KeepBestParams {
  static constexpr char kName[] = "keep_best";
  enum Source : uint32_t { kScores, kRanks };

  Tensor scores;   // [rows, columns] floats
  Tensor lengths;  // [rows] integers, or not given.
  RankRuns from;
  int64_t first_row;  // Of the tensors; RankRuns start at this row.
  int64_t chunk;
  int capacity;  // A power of two. It is above `to.length`, or no less than `chunk`.
  bool sort;
  RankRuns to;  // A run for each chunk. Without data, the one run goes to `output`.
  TopKOutput output;
  FaultWord faults;
};

// Merges sorted runs in pairs, a thread for each place.
struct MergeRanksParams {
  static constexpr char kName[] = "merge_ranks";

  RankRuns from;
  RankRuns to;  // As above.
  int64_t first_row;
  TopKOutput output;
};

}  // namespace kvs::gpu
