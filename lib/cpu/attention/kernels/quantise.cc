#include "cpu/attention/kernels/quantise.h"

#include <algorithm>

#include "cpu/attention/kernels/softmax.h"
#include "cpu/attention/kernels/staging.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

// Biased keys are positive, so what one word sums is bounded by its query values of one sign.
float LargestQueryWordSum(const float* query, int64_t size) {
  Quad largest = hn::Set(kQuad, 1e-30F);
  for (int64_t i = 0; i < size;) {
    Quad positive = hn::Zero(kQuad);
    Quad negative = positive;
    for (int step = 0; step < kKeyByteSteps; ++step, i += 4) {
      positive = hn::Add(positive, hn::Max(hn::LoadU(kQuad, query + i), hn::Zero(kQuad)));
      negative = hn::Sub(negative, hn::Min(hn::LoadU(kQuad, query + i), hn::Zero(kQuad)));
    }
    largest = hn::Max(largest, hn::Max(hn::Add(positive, hn::Shuffle2301(positive)),
                                       hn::Add(negative, hn::Shuffle2301(negative))));
  }
  return hn::GetLane(hn::MaxOfLanes(kQuad, largest));
}

// Puts channels in the order of a decoded key's: kPerLane codes' first values, then their second.
template <int64_t kPlanes, int64_t kPerLane>
void OrderByPlane(const float* HWY_RESTRICT query, int64_t size, float* HWY_RESTRICT ordered) {
  for (int64_t first = 0; first < size; first += kPerLane * kPlanes) {
    KVS_UNROLL
    for (int64_t i = 0; i < kPerLane * kPlanes; ++i)
      ordered[first + i] = query[first + i % kPerLane * kPlanes + i / kPerLane];
  }
}

template <int kPerLane>
void QuantiseRows(const CpuCodec& codec, const float* weights, int64_t rows, Floats dither,
                  int32_t* coded, float* gains) {
  for (int64_t first = 0; first < rows; first += 4) {
    WeightRanges<kPerLane> ranges;
    KVS_UNROLL
    for (int64_t r = 0; r < 4; ++r) {
      if (first + r >= rows) continue;
      TileRow row;
      LoadRow(weights + (first + r) * kTileTokens, row);
      ranges.Measure(r, row);
    }
    float factors[4];
    ranges.Fit(codec, factors, gains + first);
    for (int64_t row = first; row < std::min(first + 4, rows); ++row) {
      PackWeights<kPerLane>(weights + row * kTileTokens, Splat(factors[row - first]), dither,
                            coded + row * kCodedWeightStride);
    }
  }
}

}  // namespace

void QuantiseQuery(const CpuCodec& keys, float* query, float* temporary, float& gain,
                   float& offset) {
  const bool words = keys.arithmetic() == Arithmetic::kInt16;
  const int64_t size = RoundUp(keys.codec().dim, kMaxLanes);
  if (words) {
    OrderByPlane<2, 2>(query, size, temporary);
  } else {
    WithOneOf<1, 2, 4>(keys.codec().format.block_size, [&](auto planes) HWY_ATTR {
      OrderByPlane<planes.value, 4>(query, size, temporary);
    });
  }

  Floats largest = Splat(1e-30F);
  Floats total = largest;
  for (int64_t i = 0; i < size; i += kLanes) {
    largest = hn::Max(largest, hn::Abs(LoadFloats(temporary + i)));
    total = hn::Add(total, hn::Abs(LoadFloats(temporary + i)));
  }
  const auto level = static_cast<float>(keys.largest_staged + (words ? 0 : kKeyByteBias));
  float factor = std::min((words ? 32767.0F : 127.0F) / MaxOf(largest),
                          kLargestLaneSum / level / SumOf(total));
  if (!words && kKeyByteSteps > 1)
    factor = std::min(factor, WordBudget(level, 4) / LargestQueryWordSum(temporary, size));

  Ints sum = hn::Zero(kI32);
  Floats squares = Splat(1e-30F);
  Floats overlap = squares;  // Of the query and its rounded form.
  for (int64_t i = 0; i < size; i += kLanes) {
    const Floats exact = hn::Mul(LoadFloats(temporary + i), Splat(factor));
    const Ints rounded = RoundToInts(exact);
    sum = hn::Add(sum, rounded);
    squares = hn::MulAdd(exact, exact, squares);
    overlap = hn::MulAdd(exact, hn::ConvertTo(kF32, rounded), overlap);
    const hn::Rebind<int16_t, hn::ScalableTag<float>> as_words;
    const hn::Rebind<int8_t, hn::ScalableTag<float>> as_bytes;
    if (words) {
      hn::StoreU(hn::DemoteTo(as_words, rounded), as_words, reinterpret_cast<int16_t*>(query) + i);
    } else {
      hn::StoreU(hn::DemoteTo(as_bytes, rounded), as_bytes, reinterpret_cast<int8_t*>(query) + i);
    }
  }
  // One large channel rotates to equal magnitudes, which all round the same way. This gain cancels
  // the error in the query's own direction, where the keys with the highest scores lie.
  gain = keys.staged_size / factor * (SumOf(squares) / SumOf(overlap));
  offset = words ? 0 : -gain * kKeyByteBias * SumOf(hn::ConvertTo(kF32, sum));
}

void QuantiseWeights(const CpuCodec& values, const float* weights, int64_t rows,
                     int64_t tile_number, int32_t* coded, float* gains) {
  const Floats dither = DitherOf(tile_number);
  if (values.arithmetic() == Arithmetic::kInt8)
    return QuantiseRows<4>(values, weights, rows, dither, coded, gains);
  QuantiseRows<2>(values, weights, rows, dither, coded, gains);
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
