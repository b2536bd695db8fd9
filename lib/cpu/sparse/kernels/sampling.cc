// From estimated scores to each token's chance of being drawn. Errors here add variance and not
// bias, since attention divides by the very chance that the draw used, so the arithmetic is rough.
#include <bit>
#include <cmath>

#include "backend/pivotal.h"
#include "backend/sparse_rule.h"
#include "core/random.h"
#include "cpu/attention/kernels/softmax.h"
#include "cpu/sparse/kernels/weight_bytes.h"
#include "hwy/contrib/math/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

constexpr float kRounder = 0x1.8p23F;  // Adding it leaves a rounded integer in the low bits.

// `sum` plus the four packed rows' weights times their factors. Masking two bytes at once leaves
// the lower in the higher one's mantissa, which changes that by under 2^-11.
HWY_INLINE Floats AddWeights(Ints packed, const Floats (&factors)[4], Floats sum) {
  const auto even = hn::And(hn::BitCast(kU32, packed), hn::Set(kU32, 0x00FF00FF));
  const auto odd = hn::Xor(hn::BitCast(kU32, packed), even);
  sum = hn::MulAdd(AsFloats(hn::ShiftLeft<kByteShift>(even)), factors[0], sum);
  sum = hn::MulAdd(AsFloats(hn::ShiftLeft<kByteShift - 8>(odd)), factors[1], sum);
  sum = hn::MulAdd(AsFloats(hn::ShiftLeft<kByteShift - 16>(even)), factors[2], sum);
  return hn::MulAdd(AsFloats(hn::ShiftRight<24 - kByteShift>(odd)), factors[3], sum);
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

HWY_INLINE uint64_t SignBits(Floats v) {
  return MaskBits(hn::RebindMask(kF32, hn::Lt(AsInts(v), hn::Zero(kI32))));
}

// A random number for each lane at a time.
class RandomLanes {
 public:
  static constexpr float kRange = 0x1p31F;

  explicit RandomLanes(uint64_t seed) {
    Random random(seed);
    HWY_ALIGN uint32_t states[kLanes];
    for (uint32_t& state : states) state = static_cast<uint32_t>(random.Bits()) | 1;
    states_ = hn::Load(kU32, states);
  }

  // From 0 to kRange.
  HWY_INLINE Floats Next() {
    states_ = hn::Mul(states_, hn::Set(kU32, kWalkMultiplier));
    return hn::ConvertTo(kF32, AsInts(hn::ShiftRight<1>(states_)));
  }

 private:
  hn::Vec<hn::ScalableTag<uint32_t>> states_;
};

HWY_INLINE float LargestScore(const float* scores, int64_t count) {
  Floats largest = Splat(-kF32Max);
  for (int64_t at = 0; at < count; at += kTileTokens) {
    TileRow row;
    LoadRow(scores + at, row);
    largest = hn::Max(largest, LargestOf(row));
  }
  return MaxOf(largest);
}

// Missing rows get the least byte here, and a factor of 0 later.
template <int kRows>
void WeighRows(float* const* rows, int64_t count, uint32_t* packed, SpanWeight* weights) {
  const float* scores[kRows];
  Floats shifts[kRows];
  Floats sums[kRows];
  for (int r = 0; r < kRows; ++r) {
    weights[r].max = LargestScore(rows[r], count);
    // A huge maximum would overflow kRounder's low bits, so subtract it from the scores first.
    const bool huge = std::fabs(weights[r].max) > kHugeScore;
    for (int64_t at = 0; huge && at < count; ++at) rows[r][at] -= weights[r].max;
    scores[r] = rows[r];
    shifts[r] = Splat(kRounder + (kTopByte - (huge ? 0 : 8 * weights[r].max)));
    sums[r] = hn::Zero(kF32);
  }
  constexpr uint32_t kOnes = 0x01010101U >> (32 - 8 * kRows);
  constexpr uint32_t kMissing = static_cast<uint32_t>(kLeastByte) * (0x01010101U - kOnes);
  const Ints rounders = AsInts(hn::Set(kU32, std::bit_cast<uint32_t>(kRounder) * kOnes - kMissing));
  for (int64_t first = 0; first < count; first += 4 * kLanes) {
    KVS_UNROLL
    for (int64_t v = 0; v < 4; ++v) {
      const int64_t at = first + v * kLanes;
      Ints bytes = hn::Zero(kI32);
      KVS_UNROLL
      for (int r = kRows - 1; r >= 0; --r) {
        const Ints byte =
            AsInts(hn::Max(hn::MulAdd(LoadFloats(scores[r] + at), Splat(8), shifts[r]),
                           Splat(kRounder + kLeastByte)));
        sums[r] = Pinned(hn::Add(sums[r], AsFloats(hn::ShiftLeft<kByteShift>(byte))));
        bytes = r == kRows - 1 ? byte : hn::Add(hn::ShiftLeft<8>(bytes), byte);
      }
      hn::StoreU(hn::BitCast(kU32, hn::Sub(bytes, rounders)), kU32, packed + at);
    }
  }
  for (int r = 0; r < kRows; ++r) weights[r].sum = SumOf(sums[r]) * kByteUnit;
}

template <bool kFirst>
void AddQuad(const uint32_t* packed, const float* factors, int64_t count, float* weights) {
  Floats scaled[4];
  for (int r = 0; r < 4; ++r) scaled[r] = Splat(factors[r] * kByteUnit);
  for (int64_t first = 0; first < count; first += kTileTokens) {
    KVS_UNROLL
    for (int64_t v = 0; v < kTileVectors; ++v) {
      const int64_t at = first + v * kLanes;
      const Floats sum = kFirst ? Splat(kLeastWeight) : LoadFloats(weights + at);
      StoreFloats(AddWeights(AsInts(hn::LoadU(kU32, packed + at)), scaled, sum), weights + at);
    }
  }
}

// In fixed point, and rounded up so that none is 0.
HWY_INLINE Ints Chances(const float* weights, Floats scale) {
  return RoundToInts(
      hn::Min(hn::MulAdd(LoadFloats(weights), scale, Splat(0.51F)), Splat(kCertain)));
}

// A bit for each token of a walk. backend/pivotal.h defines "passes" and "hits" (not `misses`).
struct WalkEvents {
  using Bits = std::conditional_t<(kLanes > 8), uint16_t, uint8_t>;
  static constexpr int64_t kBits = 8 * sizeof(Bits);

  Bits passes[kWalkTokens / kBits];
  Bits misses[kWalkTokens / kBits];
};

void FindEvents(const float* weights, int64_t count, Floats scale, uint64_t seed,
                WalkEvents& events) {
  constexpr int64_t kBits = WalkEvents::kBits;
  RandomLanes random(seed);
  Ints carried = hn::Zero(kI32);  // Only a sum's fraction matters, so it may wrap around.
  for (int64_t first = 0; first < count / kBits; first += kTileTokens / kBits) {
    // Each step waits for the one before, so a tile's vectors take them together.
    Ints chances[kTileVectors];
    Ints sums[kTileVectors];
    KVS_UNROLL
    for (int64_t v = 0; v < kTileVectors; ++v)
      chances[v] = Pinned(Chances(weights + first * kBits + v * kLanes, scale));
    KVS_UNROLL
    for (int64_t v = 0; v < kTileVectors; ++v) sums[v] = Pinned(RunningSum(chances[v]));
    KVS_UNROLL
    for (Ints& sum : sums) {
      const Ints total = BroadcastLast(sum);
      sum = Pinned(hn::Add(sum, carried));
      carried = hn::Add(carried, total);
    }
    KVS_UNROLL
    for (int64_t word = 0; word < kTileTokens / kBits; ++word) {
      uint64_t passes = 0;
      uint64_t misses = 0;
      KVS_UNROLL
      for (int64_t at = 0; at < kBits; at += kLanes) {
        const int64_t v = (word * kBits + at) / kLanes;
        const Ints chance = chances[v];
        const Ints fraction = hn::And(sums[v], hn::Set(kI32, kCertain - 1));
        // `before` is the fraction before the token, less 1 if the token passes a whole number. In
        // both cases it hits with probability min(chance, fraction) / (1 - |before|).
        const Ints before = hn::Sub(fraction, chance);
        const Floats numerator = hn::ConvertTo(kF32, hn::Min(chance, fraction));
        const Floats denominator =
            hn::MulAdd(hn::ConvertTo(kF32, hn::Abs(before)), Splat(-1 / RandomLanes::kRange),
                       Splat(kCertain / RandomLanes::kRange));
        passes |= SignBits(AsFloats(before)) << at;
        misses |= SignBits(hn::NegMulAdd(random.Next(), denominator, numerator)) << at;
      }
      events.passes[first + word] = static_cast<WalkEvents::Bits>(passes);
      events.misses[first + word] = static_cast<WalkEvents::Bits>(misses);
    }
  }
}

}  // namespace

void WeighSpan(std::span<float* const> rows, int64_t count, uint32_t* packed, SpanWeight* weights) {
  WithConstant<4>(std::ssize(rows), [&](auto constant) HWY_ATTR {
    WeighRows<constant()>(rows.data(), count, packed, weights);
  });
}

void SumWeights(const uint32_t* packed, int64_t stride, std::span<const float> factors,
                int64_t count, float* weights) {
  [[maybe_unused]] const ScopedFlushToZero flush;
  AddQuad<true>(packed, factors.data(), count, weights);
  for (int64_t quad = 1; quad < std::ssize(factors) / 4; ++quad)
    AddQuad<false>(packed + quad * stride, &factors[4 * quad], count, weights);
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

void JoinQueries(float* weights, int64_t stride, std::span<const float> factors, int64_t count) {
  for (int64_t first = 0; first < count; first += kTileTokens) {
    TileRow largest;
    for (Floats& chance : largest) chance = hn::Zero(kF32);
    const float* from = weights + first;
    for (const float factor : factors) {
      KVS_UNROLL
      for (int64_t v = 0; v < kTileVectors; ++v)
        largest[v] = hn::Max(largest[v], hn::Mul(LoadFloats(from + v * kLanes), Splat(factor)));
      from += stride;
    }
    StoreRow(largest, weights + first);
  }
}

int64_t Walk(const float* weights, int64_t count, float factor, uint64_t seed, int32_t* taken,
             float* biases) {
  const Floats scale = Splat(factor * kCertain);
  WalkEvents events;
  FindEvents(weights, count, scale, seed, events);
  bool ahead = false;
  int64_t drawn = 0;
  for (int64_t first = 0; first < count; first += kTileTokens) {
    const auto tile = [first](const WalkEvents::Bits* bits) {
      return LoadUnaligned<uint64_t>(reinterpret_cast<const uint8_t*>(bits) + first / 8);
    };
    const WalkOutcome outcome = WalkTokens(~tile(events.misses), tile(events.passes), ahead);
    ahead = outcome.ahead;
    uint64_t left = outcome.taken;
    // Writing a few positions unconditionally avoids most mispredicted branches.
    int32_t* next = taken + drawn;
    drawn += std::popcount(left);
    do {
      KVS_UNROLL
      for (int i = 0; i < 4; ++i) {
        *next++ = static_cast<int32_t>(first + std::countr_zero(left));
        left = PinnedInteger(static_cast<int64_t>(left & (left - 1)));  // Or GCC branches on 0.
      }
    } while (left != 0);
  }
  std::fill_n(taken + drawn, kLanes, 0);
  for (int64_t i = 0; i < drawn; i += kLanes) {
    KVS_UNROLL
    for (int64_t lane = 0; lane < kLanes; ++lane) biases[i + lane] = weights[taken[i + lane]];
  }
  for (int64_t i = 0; i < drawn; i += kLanes) {
    const Floats inverse =
        hn::Div(Splat(kCertain), hn::ConvertTo(kF32, Chances(biases + i, scale)));
    StoreFloats(hn::IfThenElseZero(hn::Gt(inverse, Splat(1)), hn::Log2(kF32, inverse)), biases + i);
  }
  return drawn;
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
