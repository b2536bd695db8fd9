// What the attention kernel reads and writes. Any source of keys presents them as tiles.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/cpu_codec.h"
#include "cpu/scratch.h"

namespace kvs::cpu {

inline constexpr int kTileTokens = kPageTokens;
inline constexpr int kMaxLanes = 16;   // Floats in the widest vector.
inline constexpr int kChunkRows = 48;  // Query rows whose scores exist at once.

// The keys or the values of a tile.
struct TileSide {
  const uint8_t* Row(int64_t token) const { return rows + token * stride; }

  // FibQuant rows are adjacent, and all 64 are readable with 64 bytes to spare, whatever the count.
  const uint8_t* rows;
  int64_t stride;
  Encoding encoding;
  const CpuCodec* codec;  // Read only for FibQuant.
  const uint8_t* scales;  // [64] finite bf16, or null.
  const uint8_t* mean;    // Added to every row; or null.
};

struct Tile {
  int64_t position;  // Of the first token.
  int count;
  Type mean_type;
  TileSide keys;
  TileSide values;
};

// Tiles with FibQuant values come before all others, and a source has one FibQuant codec a side.
class TileSource {
 public:
  virtual ~TileSource() = default;

  // Returns false when there are no more.
  virtual bool Next(Tile& tile) = 0;
};

struct QueryRow {
  const uint8_t* query;
  int64_t begin;  // It sees positions [begin, end).
  int64_t end;
};

// Query rows that read one KV head.
struct QueryBlock {
  const QueryRow* rows;
  int row_count;
  Type type;
  int key_dim;
  int value_dim;
  float scale;
  float softcap;
};

// A row's attention over some keys is output / sum, and its log-sum-exp is max + log2(sum), in
// base 2. A row that saw no key has a sum of 0.
struct PartialState {
  PartialState(Arena& arena, int64_t rows, int value_dim)
      : stride(RoundUp(value_dim, kMaxLanes)),
        output(arena.Take<float>(rows * stride)),
        max(arena.Take<float>(rows)),
        sum(arena.Take<float>(rows)) {}

  PartialState From(int64_t row) const {
    PartialState rest = *this;
    rest.output += row * stride;
    rest.max += row;
    rest.sum += row;
    return rest;
  }

  void CopyTo(const PartialState& other, int64_t rows) const {
    std::copy_n(output, rows * stride, other.output);
    std::copy_n(max, rows, other.max);
    std::copy_n(sum, rows, other.sum);
  }

  int64_t stride;
  float* output;  // [rows, stride]
  float* max;
  float* sum;
};

// The kernel's working memory. Staged tiles are in 32-bit elements: a float, two words or four
// bytes. Strides are an odd number of cache lines, so that columns spread over the cache's sets.
struct AttendBuffers {
  static constexpr int64_t kStagedKeyStride = kTileTokens + kMaxLanes;

  static int64_t OddLines(int64_t elements) { return RoundUp(elements, kMaxLanes) | kMaxLanes; }

  AttendBuffers(Arena& arena, int64_t rows, int key_dim, int value_dim)
      : query_stride(OddLines(key_dim + kMaxLanes)),
        // Each of up to four planes of codes is padded to whole vectors.
        wide_stride(OddLines(std::max(key_dim, value_dim) + 4 * kMaxLanes)),
        queries(arena.Take<float>(rows * query_stride)),
        coded_queries(arena.Take<float>(RoundUp(rows, kMaxLanes) * query_stride)),
        query_gains(arena.Take<float>(rows)),
        query_offsets(arena.Take<float>(rows)),
        lane_sums(arena.Take<float>(rows * kMaxLanes)),
        rotated_output(arena.Take<float>(RoundUp(rows, kMaxLanes) * wide_stride)),
        scores(arena.Take<float>(int64_t{kChunkRows} * kTileTokens)),
        coded_weights(arena.Take<int32_t>(int64_t{kChunkRows} * kTileTokens / 2)),
        key_mean(arena.Take<float>(query_stride)),
        temporary(arena.Take<float>(wide_stride * 3 * kMaxLanes)),
        staged_keys(arena.Take<float>(wide_stride * kStagedKeyStride)),
        // A lone chunk is done with the keys by then, and sharing keeps both in the first-level
        // cache.
        staged_values(rows <= kChunkRows ? staged_keys
                                         : arena.Take<float>(kTileTokens * wide_stride)) {}

  int64_t query_stride;
  int64_t wide_stride;
  float* queries;          // [rows, query_stride], scaled to give base-2 logits.
  float* coded_queries;    // The same, rotated and in the keys' arithmetic.
  float* query_gains;      // [rows]: a score is gain * product + offset.
  float* query_offsets;    // [rows]
  float* lane_sums;        // [rows, lanes]
  float* rotated_output;   // [rows, wide_stride]
  float* scores;           // [kChunkRows, 64], then weights.
  int32_t* coded_weights;  // [kChunkRows, 32]
  float* key_mean;
  float* temporary;
  float* staged_keys;    // [steps, kStagedKeyStride]
  float* staged_values;  // [steps, at most wide_stride]
};

}  // namespace kvs::cpu
