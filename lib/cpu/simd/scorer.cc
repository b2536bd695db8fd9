#include "cpu/simd/scorer.h"

#include <algorithm>

#include "cpu/simd/columns.h"
#include "cpu/simd/quantise.h"
#include "cpu/simd/staging.h"
#include "cpu/simd/table_scan.h"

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

void Scorer::Stage(const Tile& tile) {
  const TileSide& keys = tile.keys;
  const bool direct = ReadsDirectly(keys, queries_.rows, queries_.dim);
  if (keys.scales != nullptr) LoadScales(keys, direct, scales_);
  if (tile.means.size() == 1) Prefetch(keys.Ahead(tile.means[0].mean), int64_t{2} * queries_.dim);
  if (direct) return;
  if (keys.transposed) return StageTableCodes(keys, reinterpret_cast<uint8_t*>(buffers_.staged));
  if (ArithmeticOf(keys.encoding) != Arithmetic::kFloat)
    return StageCodedKeys(keys, buffers_.staged);
  for (int64_t token = 0; token < tile.count; token += kLanes) {
    const FloatRows rows{buffers_.temporary, WideStride(queries_.dim),
                         static_cast<int>(std::min(kLanes, tile.count - token))};
    StageFloatRows(keys, token, queries_.dim, rows);
    RowsToColumns(rows, queries_.dim, buffers_.staged + token, ScoreBuffers::kStride);
  }
}

// From the unrounded queries, four at a time. A lone mean's score fills just one vector.
template <Type kType>
void Scorer::ScoreMeans(const Tile& tile, const QuerySet& queries) const {
  const int64_t dim = queries.dim;
  for (int64_t first = 0; first < queries.rows; first += 4) {
    const float* rows[4];
    for (int64_t r = 0; r < 4; ++r)
      rows[r] = queries.plain + std::min(first + r, queries.rows - 1) * queries.stride;
    float* out = buffers_.mean_scores + first * ScoreBuffers::kStride;
    int64_t begin = 0;
    for (const MeanRun run : tile.means) {
      Floats even[4];
      Floats odd[4];
      for (int r = 0; r < 4; ++r) even[r] = odd[r] = hn::Zero(kF32);
      const auto add = [&](int64_t i, Floats(&sums)[4]) HWY_ATTR {
        const Floats mean = LoadAs<kType>(kF32, run.mean + i * 2);
        for (int r = 0; r < 4; ++r) sums[r] = hn::MulAdd(LoadFloats(rows[r] + i), mean, sums[r]);
      };
      int64_t i = 0;
      for (; i + kLanes < dim; i += 2 * kLanes) {
        add(i, even);
        add(i + kLanes, odd);
      }
      if (i < dim) add(i, even);
      for (int r = 0; r < 4; ++r) even[r] = hn::Add(even[r], odd[r]);
      float scores[4];
      hn::StoreU(JoinEach<Adding>(even), kQuad, scores);
      const int64_t end = tile.means.size() == 1 ? 1 : run.end;
      for (; begin < end; begin += kLanes) {
        for (int r = 0; r < 4; ++r)
          StoreFloats(Splat(scores[r]), out + r * ScoreBuffers::kStride + begin);
      }
      begin = end;
    }
  }
}

void Scorer::Multiply(const Tile& tile, const Chunk& chunk) {
  const TileSide& keys = tile.keys;
  const QuerySet queries = queries_.Slice(chunk.first_row, chunk.rows);
  if (!tile.means.empty()) {
    tile.mean_type == Type::kF16 ? ScoreMeans<Type::kF16>(tile, queries)
                                 : ScoreMeans<Type::kBf16>(tile, queries);
  }
  if (keys.transposed)
    return SumTables(*keys.codec, reinterpret_cast<const uint8_t*>(buffers_.staged), queries,
                     buffers_.products);
  Product product{.a = keys.rotated() ? queries.coded : queries.plain,
                  .a_stride = keys.rotated() ? queries.coded_stride : queries.stride,
                  .c = buffers_.products,
                  .c_stride = kTileTokens,
                  .rows = chunk.rows,
                  .steps = queries.dim,
                  .columns = chunk.tokens,
                  .gain = kOnes.data(),
                  .offset = kZeros.data(),
                  .keep = nullptr};
  if (ReadsDirectly(keys, queries_.rows, queries.dim)) {
    const bool fp8 = keys.encoding == Encoding::kFp8;
    return MultiplyKeysDirect(
        product, fp8 ? StageFp8AsF16(keys, chunk.tokens, queries.dim, buffers_.staged) : keys);
  }
  Operands operands = Operands::kFloats;
  if (const Arithmetic arithmetic = ArithmeticOf(keys.encoding); arithmetic != Arithmetic::kFloat) {
    operands = arithmetic == Arithmetic::kInt8 ? Operands::kKeyBytes : Operands::kWords;
    product.steps = KeySteps(*keys.codec);
    product.gain = queries.gains;
    product.offset = queries.offsets;
  }
  MultiplyStaged(operands, product, buffers_.staged, ScoreBuffers::kStride);
}

void Score(TileSource& source, const QuerySet& queries, const ScoreBuffers& buffers,
           float* const* rows, int64_t origin) {
  [[maybe_unused]] const ScopedFlushToZero flush;
  Scorer scorer(queries, buffers);
  while (const Tile* tile = source.Next()) {
    scorer.Stage(*tile);
    for (int64_t first = 0; first < queries.rows; first += kChunkRows) {
      const Chunk chunk{first, std::min<int64_t>(kChunkRows, queries.rows - first), tile->count};
      scorer.Multiply(*tile, chunk);
      for (int64_t r = 0; r < chunk.rows; ++r) {
        float* out = rows[first + r] + (tile->position - origin);
        scorer.Finish(*tile, r, tile->count == kTileTokens ? out : scorer.Products(r));
        if (tile->count < kTileTokens) std::copy_n(scorer.Products(r), tile->count, out);
      }
    }
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
