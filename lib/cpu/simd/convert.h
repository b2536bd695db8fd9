// Loading any stored number type as floats.
#pragma once

#include "core/numbers.h"
#include "cpu/simd/simd.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

inline constexpr bool kNoF16Instructions = KVS_X86_BITS == 128;

// Calls body(Constant<type>()), for f32, f16 or bf16.
template <class Body>
HWY_INLINE void WithFloatType(Type type, const Body& body) {
  WithOneOf<Type::kF16, Type::kBf16, Type::kF32>(type, body);
}

// fp8 is loaded through f16, whose exponent bias is 8 more, so it comes out this much too small.
inline constexpr float kFp8Shortfall = 256;

template <class D>
HWY_INLINE hn::Vec<D> Fp8AsF16(D words, const uint8_t* from) {
  const auto bytes = hn::LoadU(hn::Rebind<int8_t, D>(), reinterpret_cast<const int8_t*>(from));
  // Sign extension leaves a copy of the sign in the exponent's top bit.
  return hn::AndNot(hn::Set(words, 0x4000), hn::ShiftLeft<7>(hn::PromoteTo(words, bytes)));
}

template <Type kType, class D>
HWY_INLINE hn::Vec<D> LoadAs(D d, const uint8_t* from) {
  const hn::Rebind<hwy::float16_t, D> halves;
  if constexpr (kType == Type::kF32) {
    return hn::LoadU(d, reinterpret_cast<const float*>(from));
  } else if constexpr (kType == Type::kF16) {
    const hn::Rebind<uint16_t, D> bits;
    return hn::PromoteTo(
        d, hn::BitCast(halves, hn::LoadU(bits, reinterpret_cast<const uint16_t*>(from))));
  } else if constexpr (kType == Type::kBf16 && KVS_X86_BITS == 256 && hn::MaxLanes(D()) == 8) {
    // Broadcasting is free, so one shuffle does for widening and shifting.
    static constexpr uint32_t kPlaces[8] = {0x01008080, 0x03028080, 0x05048080, 0x07068080,
                                            0x09088080, 0x0B0A8080, 0x0D0C8080, 0x0F0E8080};
    return hn::BitCast(
        d, hn::TableLookupBytesOr0(hn::LoadDup128(kU8, from), AsBytes(hn::LoadU(kU32, kPlaces))));
  } else if constexpr (kType == Type::kBf16) {
    const auto bits = hn::LoadU(hn::Rebind<uint16_t, D>(), reinterpret_cast<const uint16_t*>(from));
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::Rebind<uint32_t, D>(), bits)));
  } else {
    return hn::PromoteTo(d, hn::BitCast(halves, Fp8AsF16(hn::Rebind<int16_t, D>(), from)));
  }
}

// The same, but fp8 has its true size, and no type's infinities or NaNs become finite.
template <Type kType, class D>
HWY_INLINE hn::Vec<D> LoadFaithfully(D d, const uint8_t* from) {
  hn::Vec<D> values = LoadAs<kType>(d, from);
  if constexpr (kType == Type::kFp8) values = hn::Mul(values, hn::Set(d, kFp8Shortfall));
  if constexpr (kType == Type::kFp8 || (kType == Type::kF16 && kNoF16Instructions)) {
    // These conversions take the top exponent for an ordinary one.
    const auto special =
        hn::Gt(hn::Abs(values), hn::Set(d, kType == Type::kFp8 ? kFp8Max : kF16Max));
    values = hn::Or(values, hn::IfThenElseZero(special, hn::Set(d, kInfinity)));
  }
  return values;
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
