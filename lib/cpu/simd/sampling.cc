// From estimated scores to each token's chance of being drawn. Errors here add variance and not
// bias, since attention divides by the very chance that the draw used, so the arithmetic is rough.
#include <bit>
#include <cmath>

#include "cpu/simd/softmax.h"
#include "hwy/contrib/math/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

// A weight is kept as one byte: eighths of a doubling, with 254 for the span's largest. Moved under
// a float's exponent, it follows 2^x by straight lines, within 6%, and kByteUnit times too small.
constexpr int kByteShift = 20;
constexpr float kRounder = 0x1.8p23F;  // Adding it leaves a rounded integer in the low bits.
constexpr float kLeastByte = 8;        // Lower ones would be subnormal.
constexpr float kByteUnit = 0x1p96F / 1.75F;

template <int kRow>
HWY_INLINE Floats ByteWeight(Ints packed) {
  constexpr int kShift = kByteShift - 8 * kRow;
  const Ints moved = kShift > 0 ? hn::ShiftLeft<std::max(kShift, 0)>(packed)
                                : hn::ShiftRight<std::max(-kShift, 0)>(packed);
  return AsFloats(hn::And(moved, hn::Set(kI32, 0xFF << kByteShift)));
}

HWY_INLINE Ints BroadcastLast(Ints v) {
  HWY_ALIGN int32_t last[kLanes];
  for (int32_t& lane : last) lane = kLanes - 1;
  return hn::TableLookupLanes(v, hn::SetTableIndices(kI32, last));
}

// Each lane plus all before it.
HWY_INLINE Ints RunningSum(Ints v) {
  v = hn::Add(v, hn::ShiftLeftLanes<1>(kI32, v));
  v = hn::Add(v, hn::ShiftLeftLanes<2>(kI32, v));
  KVS_UNROLL
  for (int reach = 4; reach < kLanes; reach *= 2) {
    HWY_ALIGN int32_t sources[kLanes];
    HWY_ALIGN int32_t wanted[kLanes];
    KVS_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) {
      sources[lane] = std::max((lane | 3) - reach, 0);
      wanted[lane] = lane >= reach ? -1 : 0;
    }
    v = hn::Add(v, hn::And(hn::TableLookupLanes(v, hn::SetTableIndices(kI32, sources)),
                           hn::Load(kI32, wanted)));
  }
  return v;
}

float LargestScore(const float* scores, int64_t count) {
  Floats largest = Splat(-kF32Max);
  for (int64_t at = 0; at < count; at += kTileTokens) {
    TileRow row;
    LoadRow(scores + at, row);
    largest = hn::Max(largest, LargestOf(row));
  }
  return MaxOf(largest);
}

}  // namespace

void WeighSpan(std::span<float* const> rows, int64_t count, uint32_t* packed, SpanWeight* weights) {
  // Rows that are missing repeat the last, and get a factor of 0 later.
  const float* scores[4];
  Floats shifts[4];
  Floats sums[4];
  for (size_t r = 0; r < 4; ++r) {
    const size_t row = std::min(r, rows.size() - 1);
    if (row == r) weights[r].max = LargestScore(rows[r], count);
    // Folding a huge maximum into the rounder would lose the bytes.
    const bool huge = std::fabs(weights[row].max) > 0x1p17F;
    for (int64_t at = 0; huge && row == r && at < count; ++at) rows[r][at] -= weights[r].max;
    scores[r] = rows[row];
    shifts[r] = Splat(kRounder + (254 - (huge ? 0 : 8 * weights[row].max)));
    sums[r] = hn::Zero(kF32);
  }
  const Ints rounders = AsInts(hn::Set(kU32, std::bit_cast<uint32_t>(kRounder) * 0x01010101U));
  for (int64_t at = 0; at < count; at += kLanes) {
    Ints bytes = hn::Zero(kI32);
    KVS_UNROLL
    for (int r = 3; r >= 0; --r) {
      const Ints byte = AsInts(hn::Max(hn::MulAdd(LoadFloats(scores[r] + at), Splat(8), shifts[r]),
                                       Splat(kRounder + kLeastByte)));
      sums[r] = hn::Add(sums[r], AsFloats(hn::ShiftLeft<kByteShift>(byte)));
      bytes = r == 3 ? byte : hn::Add(hn::ShiftLeft<8>(bytes), byte);
    }
    hn::StoreU(hn::BitCast(kU32, hn::Sub(bytes, rounders)), kU32, packed + at);
  }
  for (size_t r = 0; r < rows.size(); ++r) weights[r].sum = SumOf(sums[r]) * kByteUnit;
}

void SumWeights(const uint32_t* packed, int64_t stride, std::span<const float> factors,
                int64_t count, float* weights) {
  [[maybe_unused]] const ScopedFlushToZero flush;
  for (size_t row = 0; row < factors.size(); row += 4, packed += stride) {
    Floats scaled[4];
    for (int r = 0; r < 4; ++r) scaled[r] = Splat(factors[row + r] * kByteUnit);
    for (int64_t at = 0; at < count; at += kLanes) {
      const Ints bytes = AsInts(hn::LoadU(kU32, packed + at));
      Floats sum = row == 0 ? Splat(kLeastWeight) : LoadFloats(weights + at);
      sum = hn::MulAdd(ByteWeight<0>(bytes), scaled[0], sum);
      sum = hn::MulAdd(ByteWeight<1>(bytes), scaled[1], sum);
      sum = hn::MulAdd(ByteWeight<2>(bytes), scaled[2], sum);
      StoreFloats(hn::MulAdd(ByteWeight<3>(bytes), scaled[3], sum), weights + at);
    }
  }
}

Tally TallyWeights(const float* weights, int64_t count, float certain_from) {
  constexpr int64_t kFloatSumTokens = 4096;
  Ints certain = hn::Zero(kI32);
  double uncertain = 0;
  for (int64_t at = 0; at < count;) {
    Floats sums[4] = {hn::Zero(kF32), hn::Zero(kF32), hn::Zero(kF32), hn::Zero(kF32)};
    for (const int64_t end = std::min(at + kFloatSumTokens, count); at < end; at += 4 * kLanes) {
      for (int v = 0; v < 4; ++v) {
        const Floats weight = LoadFloats(weights + at + v * kLanes);
        const auto sure = hn::Ge(weight, Splat(certain_from));
        certain = hn::Sub(certain, AsInts(hn::VecFromMask(kF32, sure)));
        sums[v] = hn::Add(sums[v], hn::IfThenZeroElse(sure, weight));
      }
    }
    uncertain += SumOf(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
  }
  return {hn::GetLane(hn::SumOfLanes(kI32, certain)), uncertain};
}

int64_t Walk(const float* weights, int64_t count, float factor, uint32_t start, int32_t* taken,
             float* biases) {
  const auto chances = [scale = Splat(factor * kCertain)](const float* at) HWY_ATTR {
    return hn::Max(RoundToInts(hn::Min(hn::Mul(LoadFloats(at), scale), Splat(kCertain))),
                   hn::Set(kI32, 1));
  };
  // A sum has just passed a whole number if its fraction is below the chance last added. Only the
  // fraction matters, so sums may wrap around.
  Ints carried = hn::Set(kI32, static_cast<int32_t>(start));
  int64_t drawn = 0;
  for (int64_t first = 0; first < count; first += kTileTokens) {
    uint64_t passed = 0;
    KVS_UNROLL
    for (int64_t at = 0; at < kTileTokens; at += kLanes) {
      const Ints chance = chances(weights + first + at);
      const Ints running = RunningSum(chance);
      const Ints sum = hn::Add(running, carried);
      carried = hn::Add(carried, BroadcastLast(running));
      passed |=
          MaskBits(hn::RebindMask(kF32, hn::Gt(chance, hn::And(sum, hn::Set(kI32, kCertain - 1)))))
          << at;
    }
    // Always writing a few spares most of the mispredicted branches.
    int32_t* next = taken + drawn;
    drawn += std::popcount(passed);
    do {
      for (int i = 0; i < 6; ++i, passed &= passed - 1)
        *next++ = static_cast<int32_t>(first + std::countr_zero(passed));
    } while (passed != 0);
  }
  for (int64_t i = 0; i < RoundUp(drawn, kLanes); ++i)
    biases[i] = i < drawn ? weights[taken[i]] : 1;
  for (int64_t i = 0; i < drawn; i += kLanes) {
    const Floats inverse = hn::Div(Splat(kCertain), hn::ConvertTo(kF32, chances(biases + i)));
    StoreFloats(hn::IfThenElseZero(hn::Gt(inverse, Splat(1)), hn::Log2(kF32, inverse)), biases + i);
  }
  return drawn;
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
