// Scans of an index. A block estimates the scores of four query rows, a span of tokens at a time.
#pragma once

#include <algorithm>

#include "core/arithmetic.h"
#include "gpu/pages/teams.h"

namespace kvs::gpu {

inline constexpr int kScanThreads = 256;
inline constexpr int kScanRows = 4;
inline constexpr int kSpanTokens = 4 * kScanThreads;

// A scan's variant is the bits in a code if it looks codes up in tables, or else this.
inline constexpr uint32_t kGeneralScan = 0;
inline constexpr int kScanStepCodes = 16;
inline constexpr int kMostScanSlotBytes = 1024;  // A scanning kernel's own shared memory.

constexpr int ScanTableWords(const CodecView& index, uint32_t variant) {
  if (variant == kGeneralScan) return 0;
  return static_cast<int>(RoundUp(index.blocks(), kScanStepCodes)) << variant;
}

// The plain queries, the rotated ones, and the tables, which are first the rotation's scratch.
constexpr int ScanSharedBytes(const CodecView& index, uint32_t variant) {
  return 4 * (2 * kScanRows * index.dim +
              std::max(ScanTableWords(index, variant), kScanRows * RotationSpareFloats(index)));
}

// How many blocks share a row of items, whose count the host may only bound. Starting a block has a
// cost, so each takes up to kItemsEach once there are `filling` blocks, enough to fill the device.
struct BlockShare {
  static constexpr int kItemsEach = 8;

  constexpr int For(int64_t items) const {
    const int64_t enough = std::max<int64_t>(filling, CeilDiv(items, kItemsEach));
    return static_cast<int>(std::min(std::min<int64_t>(enough, launched), items));
  }

  int filling = 1;
  int launched = 1;
};

// See IndexView.
struct IndexPages {
  KVS_PORTABLE PageRef Page(int64_t page) const {
    return table.given() ? table[page] : PageRef(static_cast<uint32_t>(page), true);
  }

  LayerView layer;
  PageList table;
  int first_head = 0;
  const float* divisors = nullptr;
};

// Both are [rows, q_heads, dim]. `coded` is rotated, to be multiplied with codewords.
struct QueriesView {
  float* plain;
  float* coded;
  int64_t row_floats;
};

struct PrepareQueriesParams {
  static constexpr char kName[] = "prepare_queries";

  // The encoder's room, then a record.
  static constexpr TeamPlan PlanFor(const CodecView& index) {
    return {index.dim, EncoderSpareFloats(index) + index.row_bytes / 4 + 2};
  }

  CodecView index;
  TeamPlan teams;
  Tensor queries;
  bool quantise;
  const float* divisors;  // [heads, dim], or null for 1s.
  int group;              // Query heads for each of those.
  QueriesView prepared;
  RopeRule rope;
  int32_t offset;  // They are turned back by it.
};

// x is a block's share of the spans, then its four rows; y is the head.
struct ScoreIndexParams {
  static constexpr char kName[] = "score_index";

  IndexPages index;
  QueriesView queries;
  int group;
  int rows;  // For each head.
  int64_t first_held;
  int64_t held;
  BlockShare share;
  Tensor scores;  // [rows, q_heads, columns] f32; the held tokens' come last.
};

// A team for each place of `indices`.
struct FoundValuesParams {
  static constexpr char kName[] = "found_values";

  IndexPages index;
  TeamPlan teams;
  int group;
  int64_t first_held;
  int64_t tokens;
  Tensor indices;  // [rows, q_heads, k]
  Tensor values;   // [rows, q_heads, k, value_dim]
};

// See IndexReadArgs. 32 threads have each token of each head.
struct ReadIndexParams {
  static constexpr char kName[] = "read_index";
  static constexpr int kTokens = 4;  // For a block.

  IndexPages index;
  int64_t first;
  int64_t count;
  Tensor codes;
  Tensor scales;
  Tensor means;
};

// A block for each row.
struct GramTableParams {
  static constexpr char kName[] = "gram_table";

  CodecView index;
  Tensor gram;
};

}  // namespace kvs::gpu
