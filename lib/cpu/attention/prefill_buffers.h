// The working memory of the prefill kernel, which multiplies tiles packed in bytes.
#pragma once

#include "cpu/attention/buffers.h"

namespace kvs::cpu {

// Packed keys and values have zeros added, up to a multiple of this many channels.
inline constexpr int64_t kPackedChannels = 32;

// A tile in bytes of at most 63, in the order of kernels/staging.h. A key is its mean plus its
// scale times its bytes, and a value is its scale times its bytes; both sets of bytes are rotated.
struct PackedTile {
  static int64_t ValueStride(int64_t value_dim) { return OddLines(RoundUp(value_dim, 64)); }

  PackedTile() = default;
  PackedTile(Arena& arena, int64_t key_dim, int64_t value_dim)
      : mean(arena.Take<float>(key_dim)),
        key_scales(arena.Take<float>(kTileTokens)),
        keys(arena.Take<float>(RoundUp(key_dim, 64) / 4 * ScoreBuffers::kStride)),
        value_scales(arena.Take<float>(kTileTokens)),
        values(arena.Take<float>((kTileTokens / 4 + 1) * ValueStride(value_dim))) {}

  float* mean = nullptr;
  float* key_scales = nullptr;
  float* keys = nullptr;  // [steps, ScoreBuffers::kStride] elements of four bytes.
  float* value_scales = nullptr;
  float* values = nullptr;  // [16, ValueStride] of them, and a row for kWeightBias.
};

// One head's tiles at consecutive positions, which the first block to need them packs for the rest.
// A block that finds a tile half packed packs its own copy, so no worker waits.
// A tile's state is one of these two, or else an odd hash of all that its packing depended on.
struct SharedTiles {
  static constexpr uint64_t kEmpty = 0;
  static constexpr uint64_t kBeingPacked = 2;

  RowRange tiles;
  uint64_t* states = nullptr;
  uint8_t* memory = nullptr;
};

// The kernel holds one query row in each lane. Its arrays have the rows of a vector last.
struct PrefillBuffers {
  static constexpr int64_t kSpanTiles =
      4;  // Packed at a time, for each group of rows to pass over.
  static constexpr int64_t kMostGroupRows = int64_t{2} * kMaxLanes;

  PrefillBuffers(Arena& arena, int64_t row_count, int64_t key_dim, int64_t value_dim)
      : rows(RoundUp(row_count, kMostGroupRows)),
        key_channels(RoundUp(key_dim, kPackedChannels)),
        most_columns(RoundUp(value_dim, 64)),
        tile_bytes(BytesFor<PackedTile>(key_dim, value_dim)),
        divisors(arena.Take<float>(key_dim)),
        queries(arena.Take<float>(rows * key_channels)),
        coded(arena.Take<int32_t>(rows * key_channels / 4)),
        starts(arena.Take<int32_t>(rows * key_channels / 16)),
        gains(arena.Take<float>(rows)),
        max(arena.Take<float>(rows)),
        sum(arena.Take<float>(rows)),
        output(arena.Take<float>(rows * most_columns)),
        seen(arena.Take<TokenBits>(kSpanTiles * rows)),
        span(arena.Take<uint8_t>(kSpanTiles * tile_bytes)) {}

  int64_t rows;
  int64_t key_channels;
  int64_t most_columns;
  int64_t tile_bytes;
  float* divisors;  // [key_dim]: level the keys that are not FibQuant. The caller fills them.
  float* queries;   // [vectors, key_channels, lanes], for the products with means.
  int32_t* coded;   // [groups, steps, group rows]
  int32_t* starts;  // [groups, runs of steps, group rows]: they cancel the keys' bias.
  float* gains;     // [rows]
  float* max;       // [rows]
  float* sum;       // [rows]
  float* output;    // [vectors, columns, lanes], still rotated.
  TokenBits* seen;  // [kSpanTiles, rows]
  uint8_t* span;    // [kSpanTiles] packed tiles.
  SharedTiles shared;
};

}  // namespace kvs::cpu
