#include "cpu/attention/kernels/bf16_pairs.h"

#include <algorithm>
#include <cmath>

#include "cpu/attention/kernels/staging.h"
#include "cpu/simd/columns.h"
#include "cpu/simd/convert.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

HWY_INLINE Ints JoinUpperHalves(Ints first, Ints second) {
  return hn::Or(AsInts(hn::ShiftRight<16>(hn::BitCast(kU32, first))),
                hn::AndNot(hn::Set(kI32, 0xFFFF), second));
}

// Rounds two vectors of floats, times `factor`, to one of pairs.
HWY_INLINE Ints RoundToPairs(const float* values, Floats factor) {
  const Ints half = hn::Set(kI32, 0x8000);
  // Rounding must not carry a NaN's low bits into its exponent, which would make it 0.
  const auto round = [&](const float* at) HWY_ATTR {
    const Floats value = hn::Mul(LoadFloats(at), factor);
    return hn::IfThenElse(hn::IsNaN(value), value, AsFloats(hn::Add(AsInts(value), half)));
  };
  const Floats low = round(values);
  const Floats high = round(values + kLanes);
  return JoinUpperHalves(AsInts(hn::ConcatEven(kF32, high, low)),
                         AsInts(hn::ConcatOdd(kF32, high, low)));
}

}  // namespace

void PairQueries(const QuerySet& queries, float scale) {
  // The scale's power of two stays in the queries, so that no sum grows larger than its score.
  int exponent = 0;
  const float gain = 2 * std::frexp(scale, &exponent);
  std::fill_n(queries.gains, queries.rows, gain);
  for (int64_t row = 0; row < queries.rows; ++row) {
    for (int64_t i = 0; i < queries.dim; i += 2 * kLanes) {
      StoreFloats(AsFloats(RoundToPairs(queries.plain + row * queries.stride + i, Splat(1 / gain))),
                  queries.coded + row * queries.coded_stride + i / 2);
    }
  }
}

void StageKeyPairs(const TileSide& keys, int64_t count, int64_t dim, const ScoreBuffers& buffers) {
  for (int64_t first = 0; first < count; first += kLanes) {
    const FloatRows rows{buffers.temporary, WideStride(dim),
                         static_cast<int>(std::min(kLanes, count - first))};
    for (int64_t row = 0; row < rows.count; ++row) {
      Prefetch(keys.RowAhead(first + row), 2 * dim);
      std::memcpy(rows.Row(row), keys.Row(first + row), 2 * dim);
    }
    RowsToColumns(rows, dim / 2, buffers.staged + first, ScoreBuffers::kStride);
  }
}

void StageValuePairs(const TileSide& values, int64_t dim, FloatRows staged) {
  for (int64_t token = 0; token < staged.count; token += 2) {
    Prefetch(values.RowAhead(token), 2 * dim);
    Prefetch(values.RowAhead(token + 1), 2 * dim);
    const uint8_t* first = values.Row(token);
    const uint8_t* second = token + 1 < staged.count ? values.Row(token + 1) : BlankRow();
    for (int64_t i = 0; i < dim; i += kLanes) {
      StoreFloats(AsFloats(JoinUpperHalves(AsInts(LoadAs<Type::kBf16>(kF32, first + 2 * i)),
                                           AsInts(LoadAs<Type::kBf16>(kF32, second + 2 * i)))),
                  staged.Row(token / 2) + i);
    }
  }
}

void PairWeights(const float* weights, int64_t rows, int32_t* pairs) {
  for (int64_t at = 0; at < rows * kTileTokens; at += 2 * kLanes)
    hn::StoreU(RoundToPairs(weights + at, Splat(1)), kI32, pairs + at / 2);
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
