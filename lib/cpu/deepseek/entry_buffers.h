// What the kernels over entries read, and their working memory.
#pragma once

#include <cstdint>
#include <span>

#include "cpu/attention/buffers.h"

namespace kvs::cpu {

// Where an entry lies. Neither part need be aligned.
struct EntryRef {
  const uint8_t* codes;
  const uint8_t* scales;
};

// Entries that the indexer unpacks at a time, and how far ahead it prefetches.
inline constexpr int64_t kIndexerTile = 32;

// FP4 entries are multiplied as int8 if their groups' scales are within a factor of 4. This is then
// the largest magnitude, and the bias that makes them unsigned, as byte dot products need.
inline constexpr int kLargestFp4Byte = 48;

struct IndexerShape {
  IndexerShape(const CpuCodec& entry_codec, int64_t query_heads, bool f32_products)
      : codec(entry_codec),
        heads(query_heads),
        padded_heads(RoundUp(heads, kMaxLanes)),
        padded_dim(RoundUp(codec.codec().dim, int64_t{2} * kMaxLanes)),
        floats(f32_products || codec.encoding() == Encoding::kF32) {}

  const CpuCodec& codec;
  int64_t heads;
  int64_t padded_heads;
  int64_t padded_dim;
  bool floats;  // Multiply in f32. Otherwise in int16, or in int8 where that is as exact.
};

// One row's heads, one in each lane. A 32-bit element is one f32, two int16s or four int8s.
struct HeadPanels {
  HeadPanels() = default;
  HeadPanels(Arena& arena, int64_t heads, int64_t steps)
      : elements(arena.Take<float>(heads * steps)),
        gains(arena.Take<float>(heads)),
        starts(arena.Take<int32_t>(heads)) {}

  float* elements = nullptr;  // [heads / lanes, steps, lanes]
  float* gains = nullptr;     // [heads]: each weight times its head's quantisation scale.
  int32_t* starts = nullptr;  // [heads]: int8 sums' initial values, which cancel the entries' bias.
};

// Its memory starts as zeros.
struct IndexerQuery {
  IndexerQuery() = default;
  IndexerQuery(Arena& arena, const IndexerShape& shape)
      : wide(arena, shape.padded_heads, shape.floats ? shape.padded_dim : shape.padded_dim / 2) {
    if (shape.floats || shape.codec.encoding() != Encoding::kFp4) return;
    bytes = HeadPanels(arena, shape.padded_heads, shape.padded_dim / 4);
    largest_byte = kLargestFp4Byte;
  }

  HeadPanels wide;  // Floats or words.
  HeadPanels bytes;
  int largest_byte = 0;  // The largest entry value that `bytes` can take; 0 for no int8 path.
};

// One query's part of a call to score_entries. A score is NaN if int16 is too coarse for it.
struct IndexerRow {
  IndexerQuery query;
  int64_t count = 0;        // It scores this many of the entries,
  float* scores = nullptr;  // and writes up to a multiple of 4.
};

struct IndexerBuffers {
  IndexerBuffers(Arena& arena, const IndexerShape& shape)
      : stride(OddLines(shape.padded_dim + CpuCodec::kExpandSlack)),
        floats(arena.Take<float>(kIndexerTile * stride)),
        words(arena.Take<float>(kIndexerTile * shape.padded_dim / 2)),
        bytes(arena.Take<float>(kIndexerTile * shape.padded_dim / 4)) {}

  int64_t stride;
  float* floats;  // [kIndexerTile, stride]
  float* words;
  float* bytes;
};

// One row's heads for latent attention. `scale` gives base-2 logits.
struct LatentQueries {
  Type type;
  const uint8_t* first;
  int64_t stride;
  float scale;
};

class LatentKeys;

// attend_in_words works in a PartialState of this width, with a row for each padded head.
constexpr int LatentStateColumns(int64_t value_dim) {
  return static_cast<int>(OddLines(RoundUp(value_dim, int64_t{2} * kMaxLanes)));
}

struct LatentWordBuffers {
  LatentWordBuffers(Arena& arena, int64_t query_heads, int64_t key_dim, int64_t output_dim)
      : heads(query_heads),
        padded_heads(RoundUp(heads, kMaxLanes)),
        dim(key_dim),
        padded_dim(RoundUp(dim, int64_t{2} * kMaxLanes)),
        value_dim(output_dim),
        word_stride(OddLines(padded_dim / 2)),
        temporary_stride(OddLines(padded_dim)),
        queries(arena, padded_heads, padded_dim / 2),
        temporary(arena.Take<float>(4 * temporary_stride)),
        words(arena.Take<float>(kTileTokens * word_stride)),
        scores(arena.Take<float>(padded_heads * kTileTokens)),
        weights(arena.Take<float>(padded_heads * kTileTokens / 2)),
        keep(arena.Take<float>(padded_heads)),
        gains(arena.Take<float>(padded_heads)) {}

  int64_t heads;
  int64_t padded_heads;
  int64_t dim;
  int64_t padded_dim;
  int64_t value_dim;
  int64_t word_stride;
  int64_t temporary_stride;
  HeadPanels queries;
  float* temporary;  // [4, temporary_stride]
  float* words;      // [64, word_stride]: a tile of keys.
  float* scores;     // [heads / lanes, 64, lanes]
  float* weights;    // [heads / kMaxLanes, 32, kMaxLanes]: words, for pairs of keys.
  float* keep;       // [heads]: a tile makes the output keep * output + gain * (weights . values).
  float* gains;
};

}  // namespace kvs::cpu
