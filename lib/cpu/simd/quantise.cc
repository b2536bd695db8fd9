#include "cpu/simd/quantise.h"

#include <algorithm>

#include "cpu/simd/softmax.h"
#include "cpu/simd/staging.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

// Limits on sums of integer products, with room for the rounding of their operands.
constexpr float kLargestLaneSum = 0x1.fp30F;
constexpr float WordBudget(float largest_level) { return 32767 / largest_level - 4; }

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

// The sums of the weights that meet in one word over four steps; only their largest matters.
HWY_INLINE Floats WeightWordSums(const TileRow& weights) {
  constexpr int64_t kQuarter = kTileVectors / 4;
  constexpr int64_t kPairs = std::max<int64_t>(2 * kQuarter, 4);
  Floats pairs[kPairs];
  KVS_UNROLL
  for (int64_t v = 0; v < kPairs; ++v) {
    const int64_t first = v % kQuarter + v / kQuarter % 2 * 2 * kQuarter;
    pairs[v] = hn::Add(weights[first], weights[first + kQuarter]);
  }
  return hn::Max(JoinBlocks<Adding>(pairs), JoinBlocks<Adding>(pairs + kPairs - 4));
}

template <int kPerLane>
HWY_INLINE void PackWeights(const float* weights, Floats factor, int32_t* coded) {
  constexpr int64_t kSteps = kTileTokens / kPerLane;
  KVS_UNROLL
  for (int64_t step = 0; step < kSteps; step += kLanes) {
    Ints lanes = hn::Zero(kI32);
    KVS_UNROLL
    for (int64_t part = kPerLane - 1; part >= 0; --part) {
      // Adding 2^23 rounds, and leaves the integer in the low bits; the shifts drop the others.
      const Ints rounded =
          AsInts(hn::MulAdd(LoadFloats(weights + step + part * kSteps), factor, Splat(0x1p23F)));
      lanes =
          part == kPerLane - 1 ? rounded : hn::Add(hn::ShiftLeft<32 / kPerLane>(lanes), rounded);
    }
    hn::StoreU(hn::Sub(lanes, AsInts(Splat(0x1p23F))), kI32, coded + step);
  }
}

// Four rows at a time, so that their reductions and divisions share vectors.
template <int kPerLane>
void QuantiseRows(const CpuCodec& codec, const float* weights, int64_t rows, int32_t* coded,
                  float* gains) {
  constexpr bool kSumsInWords = kPerLane == 4 && kValueByteSteps > 1;
  const auto level = static_cast<float>(codec.largest_staged);
  const Quad tiny = hn::Set(kQuad, 1e-34F);
  for (int64_t first = 0; first < rows; first += 4) {
    Floats peaks[4];
    Floats word_sums[4];
    KVS_UNROLL
    for (int64_t r = 0; r < 4; ++r) {
      peaks[r] = word_sums[r] = hn::Zero(kF32);
      if (first + r >= rows) continue;
      TileRow row;
      LoadRow(weights + (first + r) * kTileTokens, row);
      peaks[r] = LargestOf(row);
      if constexpr (kSumsInWords) word_sums[r] = WeightWordSums(row);
    }
    const Quad peak = hn::Max(JoinEach<Maximising>(peaks), tiny);
    Quad top = hn::Set(kQuad, kPerLane == 4 ? 255 : kLargestLaneSum / kTileTokens / level);
    if constexpr (kSumsInWords) {
      const Quad share = hn::Div(peak, hn::Max(JoinEach<Maximising>(word_sums), tiny));
      top = hn::Min(top, hn::Mul(hn::Set(kQuad, WordBudget(level)), share));
    }
    top = hn::Floor(top);  // Equal weights, a common case, then round without error.
    hn::StoreU(hn::Mul(hn::Div(peak, top), hn::Set(kQuad, codec.staged_size)), kQuad,
               gains + first);
    float factors[4];
    hn::StoreU(hn::Div(top, peak), kQuad, factors);
    for (int64_t row = first; row < std::min(first + 4, rows); ++row) {
      PackWeights<kPerLane>(weights + row * kTileTokens, Splat(factors[row - first]),
                            coded + row * kCodedWeightStride);
    }
  }
}

}  // namespace

void QuantiseQuery(const CpuCodec& keys, float* query, float* temporary, float& gain,
                   float& offset) {
  const bool words = keys.arithmetic() == Arithmetic::kInt16;
  const int64_t planes = words ? 2 : keys.codec().format.block_size;
  const int64_t per_lane = words ? 2 : 4;
  const int64_t size = RoundUp(keys.codec().dim, kMaxLanes);
  float* ordered = temporary;
  for (int64_t first = 0; first < size; first += per_lane * planes) {
    for (int64_t plane = 0; plane < planes; ++plane) {
      for (int64_t i = 0; i < per_lane; ++i) *ordered++ = query[first + i * planes + plane];
    }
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
    factor = std::min(factor, WordBudget(level) / LargestQueryWordSum(temporary, size));

  Ints sum = hn::Zero(kI32);
  for (int64_t i = 0; i < size; i += kLanes) {
    const Ints rounded = RoundToInts(hn::Mul(LoadFloats(temporary + i), Splat(factor)));
    sum = hn::Add(sum, rounded);
    const hn::Rebind<int16_t, hn::ScalableTag<float>> as_words;
    const hn::Rebind<int8_t, hn::ScalableTag<float>> as_bytes;
    if (words) {
      hn::StoreU(hn::DemoteTo(as_words, rounded), as_words, reinterpret_cast<int16_t*>(query) + i);
    } else {
      hn::StoreU(hn::DemoteTo(as_bytes, rounded), as_bytes, reinterpret_cast<int8_t*>(query) + i);
    }
  }
  gain = keys.staged_size / factor;
  offset = words ? 0 : -gain * kKeyByteBias * SumOf(hn::ConvertTo(kF32, sum));
}

void QuantiseWeights(const CpuCodec& values, const float* weights, int64_t rows, int32_t* coded,
                     float* gains) {
  if (values.arithmetic() == Arithmetic::kInt8)
    return QuantiseRows<4>(values, weights, rows, coded, gains);
  QuantiseRows<2>(values, weights, rows, coded, gains);
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
