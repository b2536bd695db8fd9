// Flash attention of one block of query rows over a source of tiles. Keys and values are handled
// apart, so any pair of formats runs at the speed of its two halves.
#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "cpu/attention/kernels/bf16_pairs.h"
#include "cpu/attention/kernels/direct.h"
#include "cpu/attention/kernels/quantise.h"
#include "cpu/attention/kernels/running_sums.h"
#include "cpu/attention/kernels/scorer.h"
#include "cpu/attention/kernels/softmax.h"
#include "cpu/attention/kernels/staging.h"
#include "cpu/attention/kernels/sweep.h"
#include "cpu/attention/query_turner.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

class BlockAttention {
 public:
  BlockAttention(const LogitRule& logits, const AttendBuffers& buffers)
      : scorer_(buffers.queries, buffers.scoring),
        buffers_(buffers),
        state_(buffers.state),
        rows_(buffers.queries.rows),
        sums_(logits, buffers_),
        pairs_bf16_(HasBf16Dot() && std::isnormal(buffers.bf16_scale) && rows_ > kMostDirectRows &&
                    (buffers.queries.dim | buffers.value_dim) % kMaxLanes == 0) {}

  void Add(const Tile& tile) {
    const TokenBits seen_by_any = sums_.Begin(tile);
    if (seen_by_any == 0) return;
    if (HWY_UNLIKELY(turner_.TurnFor(tile, buffers_))) {
      queries_coded_for_ = Encoding::kF32;
      scorer_.ForgetQueries();
    }
    if (tile.heads > 1) return Sweep(tile, {0, rows_, kTileTokens - std::countl_zero(seen_by_any)});
    PrepareQueries(tile.keys);
    scorer_.Stage(tile, InPairs(tile.keys));
    bool values_staged = false;
    for (int64_t first = 0; first < rows_; first += kChunkRows) {
      Chunk chunk{first, std::min<int64_t>(kChunkRows, rows_ - first), 0};
      TokenBits seen = seen_by_any;
      if (rows_ > kChunkRows)
        seen = std::reduce(buffers_.seen + first, buffers_.seen + first + chunk.rows, TokenBits{0},
                           std::bit_or());
      if (seen == 0) continue;
      chunk.tokens = kTileTokens - std::countl_zero(seen);
      scorer_.Multiply(tile, chunk);
      // Not earlier: with one chunk of rows, values are staged over the keys.
      if (!std::exchange(values_staged, true)) StageValues(tile, seen_by_any);
      OnlineSoftmax(tile, chunk);
      Accumulate(chunk);
    }
  }

  void Finish() { sums_.Finish(); }

 private:
  bool InPairs(const TileSide& side) const {
    return kMayPairBf16 && pairs_bf16_ && side.encoding == Encoding::kBf16;
  }

  // With one chunk of rows, each panel of coded values is multiplied as soon as it is staged, so
  // that all that a tile reads stays in L1.
  bool StagesByPanels() const { return rows_ <= kChunkRows; }

  void PrepareQueries(const TileSide& keys) {
    if (!keys.rotated() && !InPairs(keys)) return;
    if (std::exchange(queries_coded_for_, keys.encoding) == keys.encoding) return;
    if (!keys.rotated()) return PairQueries(buffers_.queries, buffers_.bf16_scale);
    RotateQueries(*keys.codec, buffers_.queries, buffers_.scoring.temporary);
    CodeQueries(*keys.codec, false, buffers_.queries, buffers_.scoring.temporary);
  }

  void Sweep(const Tile& tile, const Chunk& chunk) {
    const QuerySet& queries = buffers_.queries;
    SweepKeys(tile, scorer_.ProductOf(tile.keys, chunk), buffers_.value_dim,
              buffers_.scoring.staged);
    Tile unscaled;
    unscaled.position = tile.position;
    unscaled.count = tile.count;
    OnlineSoftmax(unscaled, chunk);
    value_columns_ = buffers_.value_dim;
    SweepValues(tile, ValueProduct(tile.values, chunk), scorer_.Products(0), buffers_.seen,
                queries.dim, buffers_.staged_values);
  }

  // A weight of 0 does not cancel a NaN, so tokens that no row sees are swapped for zeros.
  void BlankUnseenValues(int64_t count, TokenBits seen) {
    for (int64_t token = 0; token < kTileTokens; ++token) {
      const bool kept = (seen >> token & 1) != 0;
      value_rows_[token] = kept ? values_.Row(token) : BlankRow();
      value_rows_[kTileTokens + token] = RowAt(values_.RowAhead(std::min(token, count - 1)));
    }
    values_.listed = value_rows_;
    values_.ahead = kTileTokens;
  }

  void StageValues(const Tile& tile, TokenBits seen) {
    values_ = tile.values;
    const TileSide& values = values_;
    const bool coded = ArithmeticOf(values.encoding) != Arithmetic::kFloat;
    value_columns_ = sums_.EnterSpaceOf(tile);
    const bool direct = ReadsDirectly(values, rows_, value_columns_);
    if (values.scaled()) LoadScales(values, direct, value_scales_);
    if (values.float_scales != nullptr) KeepOnly(seen, 0, value_scales_);
    if (!values.rotated() && (seen & (seen + 1)) != 0) BlankUnseenValues(tile.count, seen);
    if (direct || (coded && StagesByPanels())) return;
    const FloatRows staged{buffers_.staged_values, OddLines(value_columns_),
                           kTileTokens - std::countl_zero(seen)};
    if (InPairs(values)) return StageValuePairs(values, value_columns_, staged);
    coded ? StageCodedValues(values, {0, value_columns_}, staged.data, staged.stride)
          : StageFloatRows(values, 0, value_columns_, staged);
  }

  // Turns the chunk's products into weights, which carry the values' scales. Each step runs over
  // every row, so that their long chains of dependent instructions overlap.
  HWY_NOINLINE void OnlineSoftmax(const Tile& tile, const Chunk& chunk) {
    const bool adjusts = sums_.Adjusts(tile);
    for (int64_t r = 0; r < chunk.rows; ++r) {
      const int64_t row = chunk.first_row + r;
      TileRow scores;
      scorer_.Finish(tile, r, scores);
      if (tile.keys.scaled()) StoreRow(scores, scorer_.Products(r));
      if (adjusts || buffers_.seen[row] != ~TokenBits{0}) {
        sums_.Adjust(tile, row, scorer_.Products(r));
        LoadRow(scorer_.Products(r), scores);
      }
      const Floats largest = LargestOf(scores);
      if (HWY_UNLIKELY(!hn::AllFalse(kF32, hn::Gt(largest, Splat(state_.max[row])))))
        sums_.RaiseMaximum(row, MaxOf(largest));
    }
    const bool scaled = tile.values.scaled();
    const bool reads_plain_weights = tile.bias != nullptr || tile.values_share_means;
    for (int64_t r = 0; r < chunk.rows; ++r) {
      const int64_t row = chunk.first_row + r;
      float* weights = scorer_.Products(r);
      const Floats sum = scaled && !reads_plain_weights
                             ? Exponentiate<true>(weights, state_.max[row], value_scales_)
                             : Exponentiate<false>(weights, state_.max[row], nullptr);
      float* lane_sums = buffers_.lane_sums + row * kLanes;
      StoreFloats(hn::Add(LoadFloats(lane_sums), sum), lane_sums);
      if (!reads_plain_weights) continue;
      if (tile.bias != nullptr) state_.sampled_sum[row] += SampledSum(weights, tile.bias);
      if (tile.values_share_means) AddValueMeans(tile, weights, row);
      for (int64_t i = 0; scaled && i < kTileTokens; i += kLanes) {
        StoreFloats(hn::Mul(LoadFloats(weights + i), LoadFloats(value_scales_ + i)), weights + i);
      }
    }
  }

  void AddValueMeans(const Tile& tile, const float* weights, int64_t row) const {
    int begin = 0;
    for (const MeanRun run : tile.means) {
      const float weight = std::reduce(weights + std::exchange(begin, run.end), weights + run.end);
      sums_.AddValueMean(tile, run.mean, weight, row);
    }
  }

  Product ValueProduct(const TileSide& values, const Chunk& chunk) const {
    const int64_t stride = values.rotated() ? buffers_.wide_stride : state_.stride;
    float* output = values.rotated() ? buffers_.rotated_output : state_.output;
    return {.a = scorer_.Products(0),
            .a_stride = kTileTokens,
            .c = output + chunk.first_row * stride,
            .c_stride = stride,
            .rows = chunk.rows,
            .steps = chunk.tokens,
            .columns = value_columns_,
            .gain = kOnes.data(),
            .offset = nullptr,
            .queue = values.queue};
  }

  void Accumulate(const Chunk& chunk) {
    const TileSide& values = values_;
    Product product = ValueProduct(values, chunk);
    if (ReadsDirectly(values, rows_, value_columns_))
      return MultiplyValuesDirect(product, values, buffers_.staged_values);
    Operands operands = Operands::kFloats;
    if (InPairs(values)) {
      PairWeights(scorer_.Products(0), chunk.rows, buffers_.coded_weights);
      operands = Operands::kBf16Pairs;
      product.a = buffers_.coded_weights;
      product.a_stride = kCodedWeightStride;
      product.steps = CeilDiv(chunk.tokens, 2);
    }
    if (const Arithmetic arithmetic = ArithmeticOf(values.encoding);
        arithmetic != Arithmetic::kFloat) {
      QuantiseWeights(*values.codec, scorer_.Products(0), chunk.rows, sums_.tile_number(),
                      buffers_.coded_weights, gains_);
      operands = arithmetic == Arithmetic::kInt8 ? Operands::kValueBytes : Operands::kWords;
      product.a = buffers_.coded_weights;
      product.a_stride = kCodedWeightStride;
      product.steps = kTileTokens / (arithmetic == Arithmetic::kInt8 ? 4 : 2);
      product.gain = gains_;
      if (StagesByPanels()) return AccumulatePanels(operands, product);
    }
    MultiplyStaged(operands, product, buffers_.staged_values, OddLines(value_columns_));
  }

  void AccumulatePanels(Operands operands, Product& product) const {
    const int64_t width = ValuePanelColumns(*values_.codec);
    for (int64_t first = 0; first < value_columns_; first += width, product.c += width) {
      product.columns = std::min(width, value_columns_ - first);
      StageCodedValues(values_, {first, product.columns}, buffers_.staged_values, OddLines(width));
      MultiplyStaged(operands, product, buffers_.staged_values, OddLines(width));
    }
  }

  Scorer scorer_;
  const AttendBuffers buffers_;
  const PartialState state_;
  const int64_t rows_;
  RunningSums sums_;
  const bool pairs_bf16_;
  QueryTurner turner_;
  Encoding queries_coded_for_ = Encoding::kF32;

  // Of the current tile.
  TileSide values_;
  const uint8_t* value_rows_[2 * kTileTokens];
  int64_t value_columns_ = 0;
  HWY_ALIGN float value_scales_[kTileTokens] = {};

  // Of the current chunk's rows.
  float gains_[kChunkRows] = {};
};

}  // namespace

void Attend(TileSource& source, const LogitRule& logits, const AttendBuffers& buffers) {
  [[maybe_unused]] const ScopedFlushToZero flush;
  BlockAttention attention(logits, buffers);
  while (const Tile* tile = source.Next()) attention.Add(*tile);
  attention.Finish();
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
