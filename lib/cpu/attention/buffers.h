// The working memory of the attention and scan kernels.
#pragma once

#include <algorithm>
#include <cstdint>

#include "backend/rope.h"
#include "cpu/attention/row_masks.h"
#include "cpu/attention/sources/tile.h"
#include "cpu/runtime/scratch.h"

namespace kvs::cpu {

inline constexpr int kMaxLanes = 16;   // Floats in the widest vector.
inline constexpr int kChunkRows = 48;  // Query rows whose scores exist at once.

// A stride of an odd number of cache lines spreads a column over the cache's sets.
constexpr int64_t OddLines(int64_t floats) { return RoundUp(floats, kMaxLanes) | kMaxLanes; }

// Floats in a row of `dim` with room for each of four planes of codes to be padded to whole
// vectors.
constexpr int64_t WideStride(int64_t dim) { return OddLines(dim + int64_t{4} * kMaxLanes); }

// `divisors` may be null, for 1s.
inline void MultiplyByDivisors(const float* divisors, std::span<float> vector) {
  if (divisors == nullptr) return;
  for (size_t i = 0; i < vector.size(); ++i) vector[i] *= divisors[i];
}

// Query rows in the forms that keys are scored with.
struct QuerySet {
  // With `tables`, an index that IsScannedByTables, it has room for that index's tables.
  QuerySet(Arena& arena, int64_t row_count, int query_dim, const Codec* tables = nullptr)
      : rows(row_count),
        dim(query_dim),
        stride(OddLines(dim + kMaxLanes)),
        coded_stride(tables == nullptr ? stride : std::max(stride, TableBytes(*tables) / 4)),
        plain(arena.Take<float>(rows * stride)),
        coded(arena.Take<float>(RoundUp(rows, kMaxLanes) * coded_stride)),
        gains(arena.Take<float>(rows)),
        offsets(arena.Take<float>(rows)),
        divisors(arena.Take<const float*>(rows)) {}

  static int64_t TableBytes(const Codec& index) {
    return (RoundUp(index.blocks(), 4) + 2) * kMostTableCodewords;
  }

  QuerySet Slice(int64_t first, int64_t count) const {
    QuerySet slice = *this;
    slice.rows = count;
    slice.plain += first * stride;
    slice.coded += first * coded_stride;
    slice.gains += first;
    slice.offsets += first;
    slice.divisors += first;
    return slice;
  }

  int64_t rows;
  int dim;
  int64_t stride;
  int64_t coded_stride;
  float* plain;    // [rows, stride]: scaled, and padded with zeros.
  float* coded;    // [rows, coded_stride]: rotated, then rounded to integers or made into tables.
  float* gains;    // [rows]: with integers or tables, a score is gain * sum + offset.
  float* offsets;  // [rows]
  const float** divisors;  // [rows]: those of the FibQuant keys that each row meets, or null.
};

// Staged tiles are in 32-bit elements: a float, two words or four bytes.
struct ScoreBuffers {
  static constexpr int64_t kStride = kTileTokens + kMaxLanes;

  // `dim` is the widest key or value.
  ScoreBuffers(Arena& arena, int64_t dim)
      : products(arena.Take<float>(int64_t{kChunkRows} * kTileTokens)),
        mean_scores(arena.Take<float>(kChunkRows * kStride)),
        temporary(arena.Take<float>(WideStride(dim) * 3 * kMaxLanes)),
        staged(arena.Take<float>(WideStride(dim) * kStride)),
        spread(arena.Take<float>(kMostDirectRows * WideStride(dim) / 2 * kMaxLanes)) {}

  float* products;     // [kChunkRows, 64], then scores, then weights.
  float* mean_scores;  // [kChunkRows, kStride]
  float* temporary;
  float* staged;  // [steps, kStride]
  float* spread;  // A few coded queries, with each element repeated across a vector.
};

// A row's attention over some keys is output / sum, and its log-sum-exp is max + log2(sum), in
// base 2. A row that saw no key has a sum of 0.
struct PartialState {
  PartialState(Arena& arena, int64_t rows, int value_dim)
      : stride(RoundUp(value_dim, kMaxLanes)),
        output(arena.Take<float>(rows * stride)),
        max(arena.Take<float>(rows)),
        sum(arena.Take<float>(rows)),
        sampled_sum(arena.Take<float>(rows)) {}

  PartialState From(int64_t row) const {
    PartialState rest = *this;
    rest.output += row * stride;
    rest.max += row;
    rest.sum += row;
    rest.sampled_sum += row;
    return rest;
  }

  void CopyTo(const PartialState& other, int64_t rows) const {
    std::copy_n(output, rows * stride, other.output);
    std::copy_n(max, rows, other.max);
    std::copy_n(sum, rows, other.sum);
    std::copy_n(sampled_sum, rows, other.sampled_sum);
  }

  int64_t stride;
  float* output;  // [rows, stride]
  float* max;
  float* sum;
  float* sampled_sum;  // The part of `sum` from tokens with a positive bias.
};

// For query rows that read one KV head. The caller fills queries.plain, scaled to give base-2
// logits, and `visible`; the kernel fills `state`.
struct AttendBuffers {
  AttendBuffers(Arena& arena, int64_t rows, int key_dim, int output_dim)
      : value_dim(output_dim),
        wide_stride(WideStride(std::max(key_dim, value_dim))),
        queries(arena, rows, key_dim),
        visible(arena.Take<Visible>(rows)),
        row_masks(arena.Take<RowMask>(rows)),
        seen(arena.Take<TokenBits>(rows)),
        state(arena, rows, value_dim),
        scoring(arena, std::max(key_dim, value_dim)),
        lane_sums(arena.Take<float>(rows * kMaxLanes)),
        rotated_output(arena.Take<float>(RoundUp(rows, kMaxLanes) * wide_stride)),
        coded_weights(arena.Take<int32_t>(int64_t{kChunkRows} * kTileTokens / 2)),
        // With one chunk of rows, values can reuse the keys' buffer, which keeps both in L1.
        staged_values(rows <= kChunkRows ? scoring.staged
                                         : arena.Take<float>(kTileTokens * wide_stride)),
        settled_stride(kMaxLanes + state.stride + wide_stride),
        settled(arena.Take<float>(rows * settled_stride)),
        unturned(arena.Take<float>(rows * queries.stride)) {}

  int value_dim;
  int64_t wide_stride;
  QuerySet queries;
  Visible* visible;                 // [rows]
  RowMask* row_masks;               // [rows]
  const RowMasks* masks = nullptr;  // If set, it applies `row_masks` after `visible`.
  float bf16_scale = 0;             // If the queries are bf16, what they were scaled by.
  TokenBits* seen;                  // [rows], in the current tile.
  PartialState state;
  bool resumes = false;  // If set, `state` covers other keys, and the kernel adds to it.
  ScoreBuffers scoring;
  float* lane_sums;        // [rows, lanes]
  float* rotated_output;   // [rows, wide_stride]
  int32_t* coded_weights;  // [kChunkRows, 32]
  float* staged_values;    // [steps, at most wide_stride]
  int64_t settled_stride;
  float* settled;  // [rows, settled_stride]: earlier tiles' lane sums, output and rotated output.
  const RopeRule* rope = nullptr;  // Needed for tiles with an offset.
  float* unturned;                 // Room for a copy of queries.plain.
};

}  // namespace kvs::cpu
