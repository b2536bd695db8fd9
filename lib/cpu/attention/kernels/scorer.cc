#include "cpu/attention/kernels/scorer.h"

#include <algorithm>
#include <utility>

#include "cpu/attention/kernels/bf16_pairs.h"
#include "cpu/attention/kernels/direct.h"
#include "cpu/attention/kernels/quantise.h"
#include "cpu/attention/kernels/staging.h"
#include "cpu/index/kernels/table_scan.h"
#include "cpu/simd/columns.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

void LoadQuery(Type type, const uint8_t* query, float scale, const QuerySet& queries, int64_t row) {
  float* plain = queries.plain + row * queries.stride;
  std::fill_n(plain + queries.dim, kMaxLanes, 0.0F);
  Widen(type, query, queries.dim, plain);
  for (int64_t i = 0; i < queries.dim; i += kLanes)
    StoreFloats(hn::Mul(LoadFloats(plain + i), Splat(scale)), plain + i);
}

void RotateQueries(const CpuCodec& codec, const QuerySet& queries, float* temporary) {
  const FloatRows rows{queries.coded, queries.coded_stride, static_cast<int>(queries.rows)};
  for (int64_t row = 0; row < rows.count; ++row) {
    std::copy_n(queries.plain + row * queries.stride, queries.dim + kMaxLanes, rows.Row(row));
    MultiplyByDivisors(queries.divisors[row], {rows.Row(row), static_cast<size_t>(queries.dim)});
  }
  Rotate(codec.codec().rotation, false, rows, temporary);
}

void CodeQueries(const CpuCodec& codec, bool tables, const QuerySet& queries, float* temporary) {
  if (!tables && codec.arithmetic() == Arithmetic::kFloat) return;
  for (int64_t row = 0; row < queries.rows; ++row) {
    (tables ? BuildTables : QuantiseQuery)(codec, queries.coded + row * queries.coded_stride,
                                           temporary, queries.gains[row], queries.offsets[row]);
  }
}

void Scorer::Stage(const Tile& tile, bool pairs) {
  pairs_ = pairs;
  const TileSide& keys = tile.keys;
  const bool direct = ReadsDirectly(keys, queries_.rows, queries_.dim);
  if (keys.scaled()) LoadScales(keys, direct, scales_);
  for (int64_t at = 0; tile.means.size() == 1 && at < int64_t{2} * queries_.dim; at += kCacheLine)
    PrefetchNear(reinterpret_cast<uintptr_t>(tile.means[0].mean) + at);
  if (direct) return;
  if (pairs) return StageKeyPairs(keys, tile.count, queries_.dim, buffers_);

  if (ArithmeticOf(keys.encoding) != Arithmetic::kFloat) {
    if (queries_.rows > kMostDirectRows) return StageCodedKeys(keys, buffers_);
    if (!std::exchange(spread_, true)) SpreadQueries(*keys.codec, queries_, buffers_.spread);
    return;
  }
  for (int64_t token = 0; token < tile.count; token += kLanes) {
    const FloatRows rows{buffers_.temporary, WideStride(queries_.dim),
                         static_cast<int>(std::min(kLanes, tile.count - token))};
    StageFloatRows(keys, token, queries_.dim, rows);
    RowsToColumns(rows, queries_.dim, buffers_.staged + token, ScoreBuffers::kStride);
  }
}

// A lone mean's score fills just one vector.
void Scorer::ScoreMeans(const Tile& tile, const Chunk& chunk) const {
  const QuerySet queries = queries_.Slice(chunk.first_row, chunk.rows);
  for (int64_t first = 0; first < queries.rows; first += 4) {
    float* out = buffers_.mean_scores + first * ScoreBuffers::kStride;
    int64_t begin = 0;
    for (const MeanRun run : tile.means) {
      float scores[4];
      if (run.scores != nullptr) {
        std::memcpy(scores, run.scores + chunk.first_row + first, sizeof(scores));
      } else {
        hn::StoreU(ScoreMean(queries, first, tile.mean_type, run.mean), kQuad, scores);
      }
      const int64_t end = tile.means.size() == 1 ? 1 : run.end;
      for (; begin < end; begin += kLanes) {
        for (int r = 0; r < 4; ++r)
          StoreFloats(Splat(scores[r]), out + r * ScoreBuffers::kStride + begin);
      }
      begin = end;
    }
  }
}

Product Scorer::ProductOf(const TileSide& keys, const Chunk& chunk) const {
  const QuerySet queries = queries_.Slice(chunk.first_row, chunk.rows);
  return {.a = keys.rotated() ? queries.coded : queries.plain,
          .a_stride = keys.rotated() ? queries.coded_stride : queries.stride,
          .c = buffers_.products,
          .c_stride = kTileTokens,
          .rows = chunk.rows,
          .steps = queries.dim,
          .columns = chunk.tokens,
          .gain = kOnes.data(),
          .offset = kZeros.data(),
          .queue = keys.queue};
}

void Scorer::Multiply(const Tile& tile, const Chunk& chunk) {
  MultiplyKeys(tile.keys, chunk);
  if (tile.means.size() == 1)
    Prefetch(reinterpret_cast<uintptr_t>(tile.means[0].mean) + tile.mean_ahead,
             int64_t{2} * queries_.dim);
  if (!tile.means.empty()) ScoreMeans(tile, chunk);
}

void Scorer::MultiplyKeys(const TileSide& keys, const Chunk& chunk) const {
  const QuerySet queries = queries_.Slice(chunk.first_row, chunk.rows);
  const Arithmetic arithmetic = ArithmeticOf(keys.encoding);
  if (arithmetic != Arithmetic::kFloat && queries_.rows <= kMostDirectRows)
    return MultiplyCodedKeys(keys, queries_, buffers_);
  Product product = ProductOf(keys, chunk);
  if (ReadsDirectly(keys, queries_.rows, queries.dim))
    return MultiplyKeysDirect(product, keys, buffers_.staged);
  Operands operands = Operands::kFloats;
  if (pairs_) {
    operands = Operands::kBf16Pairs;
    product.a = queries.coded;
    product.a_stride = queries.coded_stride;
    product.steps /= 2;
    product.gain = queries.gains;
  }
  if (arithmetic != Arithmetic::kFloat) {
    operands = arithmetic == Arithmetic::kInt8 ? Operands::kKeyBytes : Operands::kWords;
    product.steps = KeySteps(*keys.codec);
    product.gain = queries.gains;
    product.offset = queries.offsets;
  }
  MultiplyStaged(operands, product, buffers_.staged, ScoreBuffers::kStride);
}

void Score(TileSource& source, const QuerySet& queries, const ScoreBuffers& buffers,
           const ScoreOutput& output) {
  [[maybe_unused]] const ScopedFlushToZero flush;
  Scorer scorer(queries, buffers);
  while (const Tile* tile = source.Next()) {
    if (tile->keys.transposed) {
      ScanByTables(*tile, queries, buffers, output);
      continue;
    }
    scorer.Stage(*tile);
    for (int64_t first = 0; first < queries.rows; first += kChunkRows) {
      const Chunk chunk{first, std::min<int64_t>(kChunkRows, queries.rows - first), tile->count};
      scorer.Multiply(*tile, chunk);
      for (int64_t r = 0; r < chunk.rows; ++r) {
        const int64_t offset = tile->position - output.origin;
        if (output.mean_scores != nullptr)
          output.mean_scores[offset / kTileTokens * queries.rows + first + r] = scorer.MeanScore(r);
        float* out = output.rows[first + r] + offset;
        TileRow scores;
        scorer.Finish(*tile, r, scores);
        StoreRow(scores, tile->count == kTileTokens ? out : scorer.Products(r));
        if (tile->count < kTileTokens) std::copy_n(scorer.Products(r), tile->count, out);
      }
    }
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
