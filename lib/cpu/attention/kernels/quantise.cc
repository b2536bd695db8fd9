#include "cpu/attention/kernels/quantise.h"

#include <algorithm>
#include <array>

#include "cpu/attention/kernels/softmax.h"
#include "cpu/attention/kernels/staging.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

// Limits on sums of integer products, with room for the rounding of their operands.
constexpr float kLargestLaneSum = 0x1.fp30F;
constexpr float WordBudget(float largest_level, float rounding) {
  return 32767 / largest_level - rounding;
}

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

HWY_INLINE Floats LaneSums(const TileRow& row) {
  Floats sum = row[0];
  KVS_UNROLL
  for (int64_t v = 1; v < kTileVectors; ++v) sum = hn::Add(sum, row[v]);
  return sum;
}

// In [-0.5, 0.5): evenly spaced across the lanes, and moved by the golden ratio for each tile.
HWY_INLINE Floats DitherOf(int64_t tile_number) {
  static constexpr auto kSpread = [] {
    std::array<uint32_t, kLanes> spread{};
    for (uint32_t lane = 0; lane < kLanes; ++lane)
      spread[lane] = (2 * lane + 1) * static_cast<uint32_t>(0x80000000U / kLanes);
    return spread;
  }();
  const auto turn = hn::Set(kU32, static_cast<uint32_t>(tile_number) * 0x9E3779B9U);
  const Ints phase = AsInts(hn::Add(hn::LoadU(kU32, kSpread.data()), turn));
  return hn::Mul(hn::ConvertTo(kF32, hn::ShiftRight<8>(phase)), Splat(0x1p-24F));
}

// Each lane rounds the running sum of its weights, and codes the differences.
template <int kPerLane>
HWY_INLINE void PackWeights(const float* weights, Floats factor, Floats dither, int32_t* coded) {
  constexpr int64_t kSteps = kTileTokens / kPerLane;
  Floats sum = dither;
  Ints before = hn::Zero(kI32);
  KVS_UNROLL
  for (int64_t step = 0; step < kSteps; step += kLanes) {
    Ints lanes = hn::Zero(kI32);
    KVS_UNROLL
    for (int64_t part = kPerLane - 1; part >= 0; --part) {
      sum = hn::MulAdd(LoadFloats(weights + step + part * kSteps), factor, sum);
      const Ints rounded = RoundToInts(sum);
      lanes = hn::Add(hn::ShiftLeft<32 / kPerLane>(lanes), hn::Sub(rounded, before));
      before = rounded;
    }
    hn::StoreU(lanes, kI32, coded + step);
  }
}

// Four rows at a time, so that their reductions and divisions share vectors.
template <int kPerLane>
void QuantiseRows(const CpuCodec& codec, const float* weights, int64_t rows, Floats dither,
                  int32_t* coded, float* gains) {
  constexpr bool kSumsInWords = kPerLane == 4 && kValueByteSteps > 1;
  const auto level = static_cast<float>(codec.largest_staged);
  const Quad tiny = hn::Set(kQuad, 1e-34F);
  for (int64_t first = 0; first < rows; first += 4) {
    Floats peaks[4];
    Floats sums[4];  // Of weights whose products are added up together.
    KVS_UNROLL
    for (int64_t r = 0; r < 4; ++r) {
      peaks[r] = sums[r] = hn::Zero(kF32);
      if (first + r >= rows) continue;
      TileRow row;
      LoadRow(weights + (first + r) * kTileTokens, row);
      peaks[r] = LargestOf(row);
      if constexpr (kSumsInWords) sums[r] = WeightWordSums(row);
      if constexpr (kPerLane == 2) sums[r] = LaneSums(row);
    }
    const Quad peak = hn::Max(JoinEach<Maximising>(peaks), tiny);
    // The peak's code. The running sum's own rounding may add 1 to it.
    Quad top = hn::Set(kQuad, kPerLane == 4 ? kLargestUnsignedByte - 1 : 32766);
    if constexpr (kSumsInWords || kPerLane == 2) {
      const Quad sum = kSumsInWords ? JoinEach<Maximising>(sums) : JoinEach<Adding>(sums);
      const float budget = kSumsInWords ? WordBudget(level, 8) : kLargestLaneSum / level;
      top = hn::Min(top, hn::Mul(hn::Set(kQuad, budget), hn::Div(peak, hn::Max(sum, tiny))));
    }
    top = hn::Floor(top);  // Equal weights, a common case, then round without error.
    hn::StoreU(hn::Mul(hn::Div(peak, top), hn::Set(kQuad, codec.staged_size)), kQuad,
               gains + first);
    float factors[4];
    hn::StoreU(hn::Div(top, peak), kQuad, factors);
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
