#include "cpu/simd/convert.h"

#include <cmath>

#include "cpu/runtime/kernels/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

// Head sizes are multiples of 8, so with these vectors their rows have no scalar tail.
constexpr hn::CappedTag<float, 8> kRow;
constexpr hn::Rebind<uint32_t, hn::CappedTag<float, 8>> kRowBits;
constexpr hn::Rebind<int32_t, hn::CappedTag<float, 8>> kRowInts;
constexpr hn::Rebind<uint16_t, hn::CappedTag<float, 8>> kRowWords;
constexpr int64_t kRowLanes = kLanes < 8 ? kLanes : 8;
using Row = hn::Vec<hn::CappedTag<float, 8>>;
using RowBits = hn::Vec<hn::CappedTag<uint32_t, 8>>;

template <Type kType>
void WidenFrom(const uint8_t* from, int64_t count, float* to) {
  int64_t i = 0;
  for (; i + kRowLanes <= count; i += kRowLanes)
    hn::StoreU(LoadFaithfully<kType>(kRow, from + i * SizeOf(kType)), kRow, to + i);
  for (; i < count; ++i) to[i] = LoadFloat(kType, from + i * SizeOf(kType));
}

// Drops low bits, rounding to nearest even.
template <int kDropped>
HWY_INLINE RowBits RoundBits(RowBits bits) {
  const RowBits odd = hn::And(hn::ShiftRight<kDropped>(bits), hn::Set(kRowBits, 1));
  const RowBits half = hn::Add(odd, hn::Set(kRowBits, (1U << (kDropped - 1)) - 1));
  return hn::ShiftRight<kDropped>(hn::Add(bits, half));
}

// As NarrowMagnitude, with the sign placed at `kSignBit`.
template <int kMantissa, int kBias, int kSignBit>
HWY_INLINE RowBits NarrowToSmallFloat(Row values, float largest) {
  const Row magnitude = hn::Min(hn::Abs(values), hn::Set(kRow, largest));
  const Row steps = hn::Mul(magnitude, hn::Set(kRow, 1 << (kBias + kMantissa - 1)));
  const RowBits subnormal = hn::BitCast(kRowBits, hn::NearestInt(steps));
  const RowBits normal = RoundBits<23 - kMantissa>(
      hn::Sub(hn::BitCast(kRowBits, magnitude), hn::Set(kRowBits, (127U - kBias) << 23)));
  const auto small =
      hn::RebindMask(kRowBits, hn::Lt(magnitude, hn::Set(kRow, 1.0F / (1 << (kBias - 1)))));
  const RowBits sign = hn::ShiftLeft<kSignBit>(hn::ShiftRight<31>(hn::BitCast(kRowBits, values)));
  return hn::Or(sign, hn::IfThenElse(small, subnormal, normal));
}

// Not TruncateTo, which is wrong with VBMI in Highway 1.0.3.
HWY_INLINE auto ToWords(RowBits bits) {
  return hn::DemoteTo(kRowWords, hn::BitCast(kRowInts, bits));
}

HWY_INLINE RowBits KeepingNan(Row values, RowBits narrowed) {
  return hn::IfThenElse(hn::RebindMask(kRowBits, hn::IsNaN(values)),
                        hn::Set(kRowBits, kNanIn16Bits), narrowed);
}

template <Type kType>
HWY_INLINE void StoreAs(Row values, uint8_t* to) {
  auto* words = reinterpret_cast<uint16_t*>(to);
  if constexpr (kType == Type::kBf16) {
    const RowBits bits = RoundBits<16>(hn::BitCast(kRowBits, values));
    hn::StoreU(ToWords(KeepingNan(values, bits)), kRowWords, words);
  } else if constexpr (kType == Type::kFp8) {
    const hn::Rebind<uint8_t, hn::CappedTag<float, 8>> bytes;
    const RowBits bits = NarrowToSmallFloat<3, 7, 7>(values, kFp8Max);
    hn::StoreU(hn::DemoteTo(bytes, hn::BitCast(kRowInts, bits)), bytes, to);
  } else if constexpr (kNoF16Instructions) {
    const RowBits bits = NarrowToSmallFloat<10, 15, 15>(values, kF16Overflow);
    hn::StoreU(ToWords(KeepingNan(values, bits)), kRowWords, words);
  } else {
    const hn::Rebind<hwy::float16_t, hn::CappedTag<float, 8>> halves;
    hn::StoreU(hn::BitCast(kRowWords, hn::DemoteTo(halves, values)), kRowWords, words);
  }
}

template <Type kType>
void NarrowTo(const float* from, int64_t count, uint8_t* to) {
  int64_t i = 0;
  for (; i + kRowLanes <= count; i += kRowLanes) {
    StoreAs<kType>(hn::LoadU(kRow, from + i), to + i * SizeOf(kType));
  }
  for (; i < count; ++i) StoreFloat(kType, from[i], to + i * SizeOf(kType));
}

// Magnitudes order as their bits do, with infinity and NaN above every finite one.
template <class Bits>
bool BitsWithin(const uint8_t* values, int64_t count, Bits limit) {
  const hn::ScalableTag<Bits> d;
  constexpr Bits kMagnitude = std::numeric_limits<Bits>::max();
  constexpr int64_t kStep = kVectorBytes / static_cast<int64_t>(sizeof(Bits));
  const auto* bits = reinterpret_cast<const Bits*>(values);
  auto largest = hn::Zero(d);
  int64_t i = 0;
  for (; i + kStep <= count; i += kStep) {
    largest = hn::Max(largest, hn::And(hn::LoadU(d, bits + i), hn::Set(d, kMagnitude)));
  }
  for (; i < count; ++i) {
    if ((LoadUnaligned<Bits>(bits + i) & kMagnitude) > limit) return false;
  }
  return hn::AllFalse(d, hn::Gt(largest, hn::Set(d, limit)));
}

}  // namespace

void Widen(Type type, const uint8_t* from, int64_t count, float* to) {
  if (type == Type::kF32) return static_cast<void>(std::memcpy(to, from, count * sizeof(float)));
  WithOneOf<Type::kF16, Type::kBf16, Type::kFp8>(
      type, [=](auto tag) HWY_ATTR { WidenFrom<tag.value>(from, count, to); });
}

void Narrow(Type type, const float* from, int64_t count, uint8_t* to) {
  if (type == Type::kF32) return static_cast<void>(std::memcpy(to, from, count * sizeof(float)));
  WithOneOf<Type::kF16, Type::kBf16, Type::kFp8>(
      type, [=](auto tag) HWY_ATTR { NarrowTo<tag.value>(from, count, to); });
}

bool Within(Type type, const uint8_t* values, int64_t count, float limit) {
  const auto bits = std::bit_cast<int32_t>(limit);
  if (type == Type::kF32) return BitsWithin(values, count, bits);
  const int narrow = type == Type::kBf16 ? bits >> 16 : limit >= kF16Max ? 0x7BFF : ToF16(limit);
  return BitsWithin(values, count, static_cast<int16_t>(narrow));
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
