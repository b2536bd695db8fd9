// The decode kernel: a few query rows of each head over a source of tiles. Keys and values are
// multiplied as they are read, and the softmax takes four rows at once. The two sides are handled
// apart, so any pair of formats runs here. With a dot product of bytes, values go from their loads
// to their products in registers. Without one, each panel of values is staged while the one before
// it is multiplied.
#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>

#include "cpu/attention/kernels/fused_products.h"
#include "cpu/attention/kernels/quantise.h"
#include "cpu/attention/kernels/running_sums.h"
#include "cpu/attention/kernels/scorer.h"
#include "cpu/attention/kernels/staging.h"
#include "cpu/attention/query_turner.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

constexpr int kSoftmaxRows = 4;

// Up to this, taking a row's maximum from its mean's score, not from each score, loses nothing.
constexpr float kLargestShift = 1024;
constexpr float kShiftRounding = kLargestShift * 0x1p-22F;

// The exponentials of some rows, between the softmax's two passes. One long chain of dependent
// instructions would run at half the speed of two short ones.
struct SplitScores {
  HWY_ALIGN float fractions[kSoftmaxRows * kTileTokens];
  HWY_ALIGN float wholes[kSoftmaxRows * kTileTokens];
};

// Splits each product * scale + shift. False if one is above 0 by more than its rounding.
template <int kRows>
HWY_INLINE bool Split(const float* products, const float* scales, const float* shifts,
                      SplitScores& split) {
  Floats own[kRows];
  for (int r = 0; r < kRows; ++r) own[r] = Splat(shifts[r]);
  Floats top[2] = {hn::Zero(kF32), hn::Zero(kF32)};
  KVS_UNROLL_BY(2)
  for (int64_t at = 0; at < kTileTokens; at += kLanes) {
    const Floats scale = LoadFloats(scales + at);
    Floats x[kRows];
    Floats whole[kRows];
    for (int64_t r = 0; r < kRows; ++r) {
      x[r] = hn::MulAdd(LoadFloats(products + r * kTileTokens + at), scale, own[r]);
      top[r % 2] = hn::Max(x[r], top[r % 2]);
    }
    SplitExponents(x, whole);
    for (int64_t r = 0; r < kRows; ++r) {
      StoreFloats(x[r], split.fractions + r * kTileTokens + at);
      StoreFloats(whole[r], split.wholes + r * kTileTokens + at);
    }
  }
  return hn::AllTrue(kF32, hn::Le(hn::Max(top[0], top[1]), Splat(kShiftRounding)));
}

// Writes weights times `scales`, and the plain weights' lane sums.
template <int kRows, size_t kTerms>
HWY_INLINE void Join(const SplitScores& split, const float (&terms)[kTerms], const float* scales,
                     float* weights, Floats (&sums)[kRows]) {
  for (Floats& sum : sums) sum = hn::Zero(kF32);
  KVS_UNROLL_BY(2)
  for (int64_t at = 0; at < kTileTokens; at += kLanes) {
    const Floats scale = LoadFloats(scales + at);
    Floats x[kRows];
    Floats power[kRows];
    for (int64_t r = 0; r < kRows; ++r) x[r] = LoadFloats(split.fractions + r * kTileTokens + at);
    Polynomial(terms, x, power);
    for (int64_t r = 0; r < kRows; ++r) {
      const Floats weight = hn::Mul(power[r], LoadFloats(split.wholes + r * kTileTokens + at));
      sums[r] = hn::Add(sums[r], weight);
      StoreFloats(hn::Mul(weight, scale), weights + r * kTileTokens + at);
    }
  }
}

class FusedAttention {
 public:
  FusedAttention(const LogitRule& logits, const AttendBuffers& buffers)
      : buffers_(buffers),
        sums_(logits, buffers_),
        coded_values_(buffers_),
        rows_(buffers.queries.rows) {
    std::fill_n(ones_, kTileTokens, 1.0F);
  }

  void Add(const Tile& tile) {
    if (sums_.Begin(tile) == 0) return;
    if (HWY_UNLIKELY(turner_.TurnFor(tile, buffers_))) queries_for_.reset();
    if (HWY_UNLIKELY(queries_for_ != tile.keys.encoding)) PrepareQueries(tile.keys);
    if (!tile.values.rotated()) coded_values_.Complete();
    sums_.EnterSpaceOf(tile);
    tile.keys.rotated() ? ScoreCodes(tile) : ScoreFloatRows(tile, buffers_);
    const int64_t head_rows = tile.heads == 1 ? rows_ : rows_ / tile.heads;
    for (int64_t head = 0; head < tile.heads; ++head)
      SoftmaxOfHead(tile, head, {head * head_rows, head_rows});
    tile.values.rotated() ? WeighCodes(tile.values) : WeighFloatRows(tile, buffers_);
    PrefetchScales(tile);
  }

  void Finish() {
    coded_values_.Complete();
    sums_.Finish();
  }

 private:
  HWY_NOINLINE void PrepareQueries(const TileSide& keys) {
    const QuerySet& queries = buffers_.queries;
    const ScoreBuffers& scoring = buffers_.scoring;
    queries_for_ = keys.encoding;
    std::fill_n(mean_scores_, rows_, 0.0F);
    if (!keys.rotated()) return ArrangeQueries(keys.encoding, queries);
    RotateQueries(*keys.codec, queries, scoring.temporary);
    CodeQueries(*keys.codec, false, queries, scoring.temporary);
    if (rows_ <= kMostDirectRows) SpreadQueries(*keys.codec, queries, scoring.spread);
  }

  HWY_INLINE void ScoreCodes(const Tile& tile) {
    const uint8_t* const mean = tile.means[0].mean;
    MultiplyKeys(tile.keys);
    for (int64_t first = 0; first < rows_; first += 4) {
      hn::StoreU(ScoreMean(buffers_.queries, first, tile.mean_type, mean), kQuad,
                 mean_scores_ + first);
    }
  }

  // The products prefetch only rows. The next page's mean follows its keys' scales.
  HWY_INLINE void PrefetchScales(const Tile& tile) const {
    const auto next = [&](const uint8_t* part) {
      return reinterpret_cast<uintptr_t>(part) + tile.mean_ahead;
    };
    if (tile.keys.rotated())
      Prefetch(next(tile.keys.scales),
               kTileTokens * kScaleBytes + int64_t{2} * buffers_.queries.dim);
    if (tile.values.rotated()) Prefetch(next(tile.values.scales), kTileTokens * kScaleBytes);
  }

  HWY_INLINE void MultiplyKeys(const TileSide& keys) const {
    const QuerySet& queries = buffers_.queries;
    const ScoreBuffers& scoring = buffers_.scoring;
    if (rows_ <= kMostDirectRows) return MultiplyCodedKeys(keys, queries, scoring);
    StageCodedKeys(keys, scoring);
    MultiplyStaged(Operands::kKeyBytes,
                   {.a = queries.coded,
                    .a_stride = queries.coded_stride,
                    .c = scoring.products,
                    .c_stride = kTileTokens,
                    .rows = rows_,
                    .steps = KeySteps(*keys.codec),
                    .columns = kTileTokens,
                    .gain = queries.gains,
                    .offset = queries.offsets,
                    .queue = nullptr},
                   scoring.staged, ScoreBuffers::kStride);
  }

  // A head's 64 scales, in `buffer` if it has any.
  HWY_INLINE const float* ScalesOf(const TileSide& side, int64_t head, float* buffer) const {
    if (!side.scaled()) return ones_;
    if (HWY_LIKELY(side.rotated())) {
      const uint8_t* const scales = side.scales;
      KVS_UNROLL
      for (int64_t at = 0; at < kTileTokens; at += kLanes)
        StoreFloats(LoadAs<Type::kBf16>(kF32, scales + at * kScaleBytes), buffer + at);
    } else {
      TileSide own = side;
      own.float_scales += head * kTileTokens;
      LoadScales(own, true, buffer);
    }
    return buffer;
  }

  // Turns the rows' products into weights, which carry the values' scales.
  HWY_INLINE void SoftmaxOfHead(const Tile& tile, int64_t head, RowRange rows) {
    HWY_ALIGN float buffers[2][kTileTokens];
    const float* const key_scales = ScalesOf(tile.keys, head, buffers[0]);
    const float* const value_scales = ScalesOf(tile.values, head, buffers[1]);
    const int64_t end = rows.first + rows.count;
    if (HWY_UNLIKELY(tile.values.float_scales != nullptr)) {
      // A caller's scales may be NaN where no row sees a token.
      KeepOnly(
          std::reduce(buffers_.seen + rows.first, buffers_.seen + end, TokenBits{0}, std::bit_or()),
          0, buffers[1]);
    }
    for (int64_t first = rows.first; first < end; first += kSoftmaxRows) {
      WithConstant<kSoftmaxRows>(end - first, [&](auto count) HWY_ATTR {
        Softmax<count>(tile, first, key_scales, value_scales);
      });
    }
  }

  // Most tiles are seen whole, and raise no maximum. Others take SubtractMaximum as well.
  template <int kRows>
  HWY_NOINLINE void Softmax(const Tile& tile, int64_t first, const float* key_scales,
                            const float* value_scales) {
    float* const products = buffers_.scoring.products + first * kTileTokens;
    bool plain = !sums_.Adjusts(tile);
    float shifts[kRows];
    for (int r = 0; r < kRows; ++r) {
      shifts[r] = mean_scores_[first + r] - buffers_.state.max[first + r];
      plain &= buffers_.seen[first + r] == ~TokenBits{0} && std::fabs(shifts[r]) <= kLargestShift;
    }
    SplitScores split;
    if (HWY_UNLIKELY(!plain || !Split<kRows>(products, key_scales, shifts, split))) {
      for (int r = 0; r < kRows; ++r) SubtractMaximum(tile, first + r, key_scales);
      Split<kRows>(products, ones_, kZeros.data(), split);
    }
    Floats sums[kRows];
    // Rounding queries and weights to bytes loses fifty times as much as the cubic.
    tile.keys.rotated() && tile.values.rotated()
        ? Join<kRows>(split, kExp2Cubic, value_scales, products, sums)
        : Join<kRows>(split, kExp2Quintic, value_scales, products, sums);
    float* const lane_sums = buffers_.lane_sums + first * kLanes;
    for (int64_t r = 0; r < kRows; ++r)
      StoreFloats(hn::Add(LoadFloats(lane_sums + r * kLanes), sums[r]), lane_sums + r * kLanes);
    if (HWY_LIKELY(!tile.values_share_means)) return;
    float totals[kRows];
    for (int r = 0; r < kRows; ++r) totals[r] = SumOf(sums[r]);
    for (int r = 0; r < kRows; ++r)
      sums_.AddValueMean(tile, tile.means[0].mean, totals[r], first + r);
  }

  // Turns a row's products into logits less its maximum, which it raises to theirs.
  HWY_NOINLINE void SubtractMaximum(const Tile& tile, int64_t row, const float* scales) {
    float* const products = buffers_.scoring.products + row * kTileTokens;
    for (int64_t at = 0; at < kTileTokens; at += kLanes) {
      StoreFloats(
          hn::MulAdd(LoadFloats(products + at), LoadFloats(scales + at), Splat(mean_scores_[row])),
          products + at);
    }
    if (sums_.Adjusts(tile) || buffers_.seen[row] != ~TokenBits{0})
      sums_.Adjust(tile, row, products);
    TileRow scores;
    LoadRow(products, scores);
    const Floats largest = LargestOf(scores);
    if (!hn::AllFalse(kF32, hn::Gt(largest, Splat(buffers_.state.max[row]))))
      coded_values_.gains()[row] *= sums_.RaiseMaximum(row, MaxOf(largest));
    const Floats max = Splat(buffers_.state.max[row]);
    for (int64_t at = 0; at < kTileTokens; at += kLanes)
      StoreFloats(hn::Sub(LoadFloats(products + at), max), products + at);
  }

  HWY_NOINLINE void WeighCodes(const TileSide& values) {
    const float* const weights = buffers_.scoring.products;
    const int64_t rows = rows_;
    float factors[kChunkRows];
    float gains[kChunkRows];
    for (int64_t first = 0; first < rows; first += 4) {
      WeightRanges<4> ranges;
      KVS_UNROLL
      for (int64_t r = 0; r < 4; ++r) {
        if (first + r >= rows) continue;
        TileRow row;
        LoadRow(weights + (first + r) * kTileTokens, row);
        ranges.Measure(r, row);
      }
      ranges.Fit(*values.codec, factors + first, gains + first);
    }
    // Here, this overlaps the reductions and divisions that the factors wait for.
    coded_values_.Prepare(values);
    const Floats dither = DitherOf(sums_.tile_number());
    int32_t* const coded = buffers_.coded_weights;
    for (int64_t row = 0; row < rows; ++row) {
      PackWeights<4>(weights + row * kTileTokens, Splat(factors[row]), dither,
                     coded + row * kCodedWeightStride);
      coded_values_.gains()[row] = gains[row];
    }
    coded_values_.Add(values);
  }

  const AttendBuffers buffers_;
  RunningSums sums_;
  CodedValues coded_values_;
  const int64_t rows_;
  QueryTurner turner_;
  std::optional<Encoding> queries_for_;  // The keys that queries.coded is for.
  float mean_scores_[kChunkRows] = {};   // Of the current tile.
  HWY_ALIGN float ones_[kTileTokens];
};

}  // namespace

void AttendFused(TileSource& source, const LogitRule& logits, const AttendBuffers& buffers) {
  [[maybe_unused]] const ScopedFlushToZero flush;
  FusedAttention attention(logits, buffers);
  while (const Tile* tile = source.Next()) attention.Add(*tile);
  attention.Finish();
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
