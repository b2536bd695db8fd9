// Scores tiles of keys in any format, for attention and for scans.
#pragma once

#include <algorithm>
#include <array>

#include "cpu/attention/kernels/products.h"
#include "cpu/attention/kernels/softmax.h"
#include "cpu/simd/convert.h"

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
  return !side.rotated() && rows <= kMostDirectRows && dim >= kLanes;
}

// Widens a side's 64 scales, and prefetches those to come.
HWY_INLINE void LoadScales(const TileSide& side, bool direct, float* scales) {
  const Floats factor = Splat(side.encoding == Encoding::kFp8 && direct ? kFp8Shortfall : 1);
  if (side.float_scales != nullptr) {
    for (int64_t at = 0; at < kTileTokens; at += kLanes)
      StoreFloats(hn::Mul(LoadFloats(side.float_scales + at), factor), scales + at);
    return;
  }
  if (side.listed == nullptr) Prefetch(side.Ahead(side.scales), kTileTokens * kScaleBytes);
  KVS_UNROLL
  for (int64_t at = 0; at < kTileTokens; at += kLanes) {
    StoreFloats(hn::Mul(LoadAs<Type::kBf16>(kF32, side.scales + at * kScaleBytes), factor),
                scales + at);
  }
}

template <Type kType>
HWY_INLINE Quad DotFour(const QuerySet& queries, int64_t first, const uint8_t* mean) {
  const int64_t dim = queries.dim;
  const float* rows[4];
  for (int64_t r = 0; r < 4; ++r)
    rows[r] = queries.plain + std::min(first + r, queries.rows - 1) * queries.stride;
  Floats even[4];
  Floats odd[4];
  for (int r = 0; r < 4; ++r) even[r] = odd[r] = hn::Zero(kF32);
  const auto add = [&](int64_t i, Floats(&sums)[4]) HWY_ATTR {
    const Floats values = LoadAs<kType>(kF32, mean + i * 2);
    for (int r = 0; r < 4; ++r) sums[r] = hn::MulAdd(LoadFloats(rows[r] + i), values, sums[r]);
  };
  int64_t i = 0;
  for (; i + kLanes < dim; i += 2 * kLanes) {
    add(i, even);
    add(i + kLanes, odd);
  }
  if (i < dim) add(i, even);
  for (int r = 0; r < 4; ++r) even[r] = hn::Add(even[r], odd[r]);
  return JoinEach<Adding>(even);
}

// The products of a mean with four unrounded queries from `first` on. Missing ones repeat the last.
HWY_INLINE Quad ScoreMean(const QuerySet& queries, int64_t first, Type type, const uint8_t* mean) {
  return type == Type::kF16 ? DotFour<Type::kF16>(queries, first, mean)
                            : DotFour<Type::kBf16>(queries, first, mean);
}

// Not for a transposed index.
class Scorer {
 public:
  Scorer(const QuerySet& queries, const ScoreBuffers& buffers)
      : queries_(queries), buffers_(buffers) {}

  // Once for each tile. FibQuant keys need the queries to have been coded, and so do keys that
  // are to be multiplied as pairs of bf16.
  void Stage(const Tile& tile, bool pairs = false);
  // After the queries have changed.
  void ForgetQueries() { spread_ = false; }
  // Once for each chunk of rows.
  void Multiply(const Tile& tile, const Chunk& chunk);
  // What Multiply computes for keys in floats.
  Product ProductOf(const TileSide& keys, const Chunk& chunk) const;

  float* Products(int64_t row) const { return buffers_.products + row * kTileTokens; }

  float MeanScore(int64_t row) const { return buffers_.mean_scores[row * ScoreBuffers::kStride]; }

  // The 64 scores of a row of the chunk.
  HWY_INLINE void Finish(const Tile& tile, int64_t row, TileRow& scores) const {
    LoadRow(Products(row), scores);
    if (!tile.keys.scaled()) return;
    const float* means = buffers_.mean_scores + row * ScoreBuffers::kStride;
    const auto scale = [&](auto mean) HWY_ATTR {
      KVS_UNROLL
      for (int64_t v = 0; v < kTileVectors; ++v)
        scores[v] = hn::MulAdd(scores[v], LoadFloats(scales_ + v * kLanes), mean(v));
    };
    if (tile.means.size() > 1) {
      scale([means](int64_t v) HWY_ATTR { return LoadFloats(means + v * kLanes); });
    } else {
      scale([one = tile.means.empty() ? 0 : means[0]](int64_t) HWY_ATTR { return Splat(one); });
    }
  }

 private:
  void MultiplyKeys(const TileSide& keys, const Chunk& chunk) const;
  void ScoreMeans(const Tile& tile, const Chunk& chunk) const;

  const QuerySet queries_;
  const ScoreBuffers buffers_;
  bool pairs_ = false;
  bool spread_ = false;  // Whether buffers_.spread holds the queries.
  HWY_ALIGN float scales_[kTileTokens] = {};
};

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
