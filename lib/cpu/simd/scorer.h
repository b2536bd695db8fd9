// Scores tiles of keys in any format, for attention and for scans.
#pragma once

#include <array>

#include "cpu/simd/convert.h"
#include "cpu/simd/products.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

constexpr std::array<float, kChunkRows> ForEachRow(float value) {
  std::array<float, kChunkRows> array{};
  array.fill(value);
  return array;
}
inline constexpr std::array<float, kChunkRows> kZeros = ForEachRow(0);
inline constexpr std::array<float, kChunkRows> kOnes = ForEachRow(1);

// Up to kChunkRows query rows against one tile.
struct Chunk {
  int64_t first_row;
  int64_t rows;
  int64_t tokens;  // None of its rows sees the tile's later tokens.
};

// Whether that many rows multiply a side without staging it as floats or integers.
inline bool ReadsDirectly(const TileSide& side, int64_t rows, int64_t dim) {
  return !side.rotated() && rows <= kMostDirectRows && dim % kLanes == 0;
}

// Widens a side's 64 scales, and prefetches those to come.
HWY_INLINE void LoadScales(const TileSide& side, bool direct, float* scales) {
  Prefetch(side.Ahead(side.scales), kTileTokens * kScaleBytes);
  const Floats factor = Splat(side.encoding == Encoding::kFp8 && direct ? kFp8Shortfall : 1);
  KVS_UNROLL
  for (int64_t at = 0; at < kTileTokens; at += kLanes) {
    StoreFloats(hn::Mul(LoadAs<Type::kBf16>(kF32, side.scales + at * kScaleBytes), factor),
                scales + at);
  }
}

class Scorer {
 public:
  Scorer(const QuerySet& queries, const ScoreBuffers& buffers)
      : queries_(queries), buffers_(buffers) {}

  // Once for each tile. FibQuant keys need the queries to have been coded.
  void Stage(const Tile& tile);
  // Once for each chunk of rows.
  void Multiply(const Tile& tile, const Chunk& chunk);

  float* Products(int64_t row) const { return buffers_.products + row * kTileTokens; }

  // Writes the 64 scores of a row of the chunk, which may replace its products.
  HWY_INLINE void Finish(const Tile& tile, int64_t row, float* scores) const {
    const float* products = Products(row);
    const float* means = buffers_.mean_scores + row * ScoreBuffers::kStride;
    if (tile.keys.scales == nullptr) {
      if (scores != products) std::memcpy(scores, products, kTileTokens * sizeof(float));
      return;
    }
    const int64_t mean_step = tile.means.size() > 1 ? 1 : 0;
    KVS_UNROLL
    for (int64_t i = 0; i < kTileTokens; i += kLanes) {
      StoreFloats(hn::MulAdd(LoadFloats(products + i), LoadFloats(scales_ + i),
                             LoadFloats(means + i * mean_step)),
                  scores + i);
    }
  }

 private:
  template <Type kType>
  void ScoreMeans(const Tile& tile, const QuerySet& queries) const;

  const QuerySet queries_;
  const ScoreBuffers buffers_;
  HWY_ALIGN float scales_[kTileTokens] = {};
};

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
