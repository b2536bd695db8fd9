// Highway for one instruction set, and the few operations that it lacks.
//
// The build compiles this folder once for each set, in namespace KVS_ISA. Only code between
// HWY_BEFORE_NAMESPACE and HWY_AFTER_NAMESPACE uses the set's instructions, so inline functions
// from other headers stay safe to share with the rest of the library.
//
// Code tests for features, not for sets. lib/CMakeLists.txt defines these as 0 or 1:
//   KVS_HAS_BYTE_DOT      one instruction adds products of bytes to 32-bit sums
//   KVS_HAS_SIGNED_DOT    that instruction takes both operands as signed
//   KVS_HAS_BYTE_PERMUTE  one instruction looks bytes up in a table of 64
//   KVS_HAS_BF16_DOT      some processors with the set add products of bf16 pairs to f32 sums
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "core/portable.h"
#include "hwy/highway.h"

#define KVS_UNROLL KVS_UNROLL_BY(32)

// The width of x86's vectors, or 0 on Arm, and x86's intrinsic of that name for that width.
#define KVS_X86_BITS (HWY_ARCH_X86 * HWY_MAX_BYTES * 8)
#if KVS_X86_BITS == 512
#define KVS_X86(name) _mm512_##name
#elif KVS_X86_BITS == 256
#define KVS_X86(name) _mm256_##name
#else
#define KVS_X86(name) _mm_##name
#endif

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<float> kF32;
inline constexpr hn::ScalableTag<int32_t> kI32;
inline constexpr hn::ScalableTag<uint32_t> kU32;
inline constexpr hn::ScalableTag<uint64_t> kU64;
inline constexpr hn::ScalableTag<int16_t> kI16;
inline constexpr hn::ScalableTag<uint16_t> kU16;
inline constexpr hn::ScalableTag<uint8_t> kU8;

using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;
using Words = hn::Vec<hn::ScalableTag<int16_t>>;
using Bytes = hn::Vec<hn::ScalableTag<uint8_t>>;

inline constexpr int64_t kVectorBytes = HWY_MAX_BYTES;
inline constexpr int64_t kLanes = kVectorBytes / 4;
inline constexpr int64_t kBlocks = kVectorBytes / 16;  // Byte shuffles stay within a 16-byte block.
inline constexpr bool kHas32Registers = KVS_X86_BITS == 512 || HWY_ARCH_ARM;

template <class V>
HWY_INLINE Bytes AsBytes(V v) {
  return hn::BitCast(kU8, v);
}
template <class V>
HWY_INLINE Words AsWords(V v) {
  return hn::BitCast(kI16, v);
}
template <class V>
HWY_INLINE Ints AsInts(V v) {
  return hn::BitCast(kI32, v);
}
template <class V>
HWY_INLINE Floats AsFloats(V v) {
  return hn::BitCast(kF32, v);
}

HWY_INLINE Floats Splat(float value) { return hn::Set(kF32, value); }
HWY_INLINE Floats LoadFloats(const float* from) { return hn::LoadU(kF32, from); }
HWY_INLINE void StoreFloats(Floats v, float* to) { hn::StoreU(v, kF32, to); }
// For values that fit. Highway's NearestInt also mends overflow, which costs x86 two more steps.
HWY_INLINE Ints RoundToInts(Floats v) {
#if HWY_ARCH_X86
  return Ints{KVS_X86(cvtps_epi32)(v.raw)};
#else
  return hn::NearestInt(v);
#endif
}

// The larger, or NaN where `v` is. Highway's Max drops a NaN on Arm.
HWY_INLINE Floats AtLeast(Floats least, Floats v) {
#if HWY_ARCH_X86
  return hn::Max(least, v);
#else
  return Floats(vmaxq_f32(least.raw, v.raw));
#endif
}

// Adds half to half, so that rotating the lanes changes no bit. On x86, the order of Highway's
// SumOfLanes differs between its releases.
template <class D = hn::ScalableTag<float>>
HWY_INLINE float SumOf(hn::Vec<D> v) {
  if constexpr (HWY_ARCH_X86 && hn::MaxLanes(D()) > 1) {
    const hn::Half<D> half;
    return SumOf<hn::Half<D>>(hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  } else {
    return hn::GetLane(hn::SumOfLanes(D(), v));
  }
}
HWY_INLINE float MaxOf(Floats v) { return hn::GetLane(hn::MaxOfLanes(kF32, v)); }

// Bit i is lane i.
HWY_INLINE uint64_t MaskBits(hn::Mask<hn::ScalableTag<float>> mask) {
  uint8_t bits[8] = {};
  hn::StoreMaskBits(kF32, mask, bits);
  return kLanes > 8 ? bits[0] | uint64_t{bits[1]} << 8 : bits[0];
}

// Keeps a vector in a register here. Otherwise compilers reload it for each use, or reorder long
// sums until they spill.
template <class V>
HWY_INLINE V Pinned(V v) {
#if HWY_ARCH_X86
  auto raw = v.raw;
  KVS_X86_PIN_VECTOR(raw);
  return V{raw};
#else
  return v;
#endif
}

// Otherwise GCC gives each unrolled load an offset of its own, and keeps most of them on the stack.
template <class T>
HWY_INLINE T* PinnedPointer(T* pointer) {
  KVS_PIN_INTEGER(pointer);
  return pointer;
}

// Likewise, an index that serves several arrays stays one register.
HWY_INLINE int64_t PinnedInteger(int64_t value) {
  KVS_PIN_INTEGER(value);
  return value;
}

// Calls `use` with a count of at least 1 as a constant, or with kMost if that is less.
template <int kMost, class Use>
HWY_INLINE void WithConstant(int64_t count, const Use& use) {
  if constexpr (kMost > 1) {
    if (count < kMost) return WithConstant<kMost - 1>(count, use);
  }
  use(std::integral_constant<int, kMost>());
}

// sum + a * b, in place. Left to choose among the forms of this instruction, GCC copies a third of
// a register tile's sums at each step.
HWY_INLINE void AddProduct(Floats& sum, Floats a, Floats b) {
#if KVS_X86_BITS >= 256
  auto raw = sum.raw;  // Naming the element of an array would keep all of it in memory.
  KVS_X86_ACCUMULATE("vfmadd231ps", raw, a.raw, b.raw);
  sum = Floats{raw};
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// Block b comes from address(b).
template <class Address>
HWY_INLINE Bytes LoadBlocks(const Address& address) {
#if HWY_MAX_BYTES == 16
  return hn::LoadU(kU8, address(0));
#else
  const hn::Full128<uint8_t> block;
  const auto low = hn::Combine(hn::Full256<uint8_t>(), hn::LoadU(block, address(1)),
                               hn::LoadU(block, address(0)));
#if HWY_MAX_BYTES == 32
  return low;
#else
  const __m512i three =
      _mm512_inserti32x4(_mm512_castsi256_si512(low.raw), hn::LoadU(block, address(2)).raw, 2);
  return Bytes{_mm512_inserti32x4(three, hn::LoadU(block, address(3)).raw, 3)};
#endif
#endif
}

// Each word's lower byte from `lower` and its upper byte from `upper`.
HWY_INLINE Bytes JoinBytes(Bytes lower, Bytes upper) {
  const Bytes upper_bytes = AsBytes(hn::Set(kU16, 0xFF00));
#if KVS_X86_BITS == 256
  return Bytes{_mm256_blendv_epi8(lower.raw, upper.raw, upper_bytes.raw)};
#else
  return hn::IfVecThenElse(upper_bytes, upper, lower);
#endif
}

// Interleaving within blocks leaves part j of every block in result j. After this shuffle of the
// 32-bit lanes, those results are in order.
HWY_INLINE auto DeinterleavingOrder() {
  HWY_ALIGN int32_t order[kLanes];
  for (int lane = 0; lane < kLanes; ++lane)
    order[lane] = lane % 4 * static_cast<int>(kBlocks) + lane / 4;
  return hn::SetTableIndices(kI32, order);
}

HWY_INLINE Bytes Deinterleaved(Bytes bytes) {
  return kBlocks > 1 ? AsBytes(hn::TableLookupLanes(AsInts(bytes), DeinterleavingOrder())) : bytes;
}

// Transposes the 4 x 4 matrix of 32-bit lanes in each block.
HWY_INLINE void TransposeBlocks(Bytes (&v)[4]) {
  const auto low01 = hn::BitCast(kU64, hn::InterleaveLower(kI32, AsInts(v[0]), AsInts(v[1])));
  const auto high01 = hn::BitCast(kU64, hn::InterleaveUpper(kI32, AsInts(v[0]), AsInts(v[1])));
  const auto low23 = hn::BitCast(kU64, hn::InterleaveLower(kI32, AsInts(v[2]), AsInts(v[3])));
  const auto high23 = hn::BitCast(kU64, hn::InterleaveUpper(kI32, AsInts(v[2]), AsInts(v[3])));
  v[0] = AsBytes(hn::InterleaveLower(kU64, low01, low23));
  v[1] = AsBytes(hn::InterleaveUpper(kU64, low01, low23));
  v[2] = AsBytes(hn::InterleaveLower(kU64, high01, high23));
  v[3] = AsBytes(hn::InterleaveUpper(kU64, high01, high23));
}

struct Adding {
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    return hn::Add(a, b);
  }
};

struct Maximising {
  template <class V>
  HWY_INLINE V operator()(V a, V b) const {
    return hn::Max(a, b);
  }
};

// Lane j of each block joins that block's lanes in vector j.
template <class Join>
HWY_INLINE Floats JoinBlocks(const Floats* four) {
  const Join join;
  const Floats low = join(hn::InterleaveLower(kF32, four[0], four[1]),
                          hn::InterleaveUpper(kF32, four[0], four[1]));
  const Floats high = join(hn::InterleaveLower(kF32, four[2], four[3]),
                           hn::InterleaveUpper(kF32, four[2], four[3]));
  return join(AsFloats(hn::InterleaveLower(kU64, hn::BitCast(kU64, low), hn::BitCast(kU64, high))),
              AsFloats(hn::InterleaveUpper(kU64, hn::BitCast(kU64, low), hn::BitCast(kU64, high))));
}

inline constexpr hn::Full128<float> kQuad;
using Quad = hn::Vec<hn::Full128<float>>;

// Lane j joins all the lanes of vector j.
template <class Join>
HWY_INLINE Quad JoinEach(const Floats* four) {
  const Floats blocks = JoinBlocks<Join>(four);
#if HWY_MAX_BYTES == 16
  return blocks;
#else
#if HWY_MAX_BYTES == 64
  const auto half = Join()(hn::LowerHalf(blocks), hn::UpperHalf(hn::Full256<float>(), blocks));
#else
  const Floats half = blocks;
#endif
  return Join()(hn::LowerHalf(half), hn::UpperHalf(kQuad, half));
#endif
}

// Adds each lane's two products of 16-bit integers.
HWY_INLINE Ints DotWords(Ints sum, Words a, Words b) {
#if KVS_HAS_BYTE_DOT && HWY_ARCH_X86
  // In assembly, because some Highway releases leave VNNI out of their targets' features.
  KVS_X86_ACCUMULATE("vpdpwssd", sum.raw, a.raw, b.raw);
  return sum;
#elif HWY_ARCH_X86
  return hn::Add(sum, Ints{KVS_X86(madd_epi16)(a.raw, b.raw)});
#else
  const int32x4_t low = vmull_s16(vget_low_s16(a.raw), vget_low_s16(b.raw));
  return hn::Add(sum, Ints(vpaddq_s32(low, vmull_high_s16(a.raw, b.raw))));
#endif
}

// Each word's two products of an unsigned and a signed byte, whose sum must fit in it.
HWY_INLINE Words DotBytePairs(Bytes unsigned_bytes, Bytes signed_bytes) {
#if HWY_ARCH_X86
  return Words{KVS_X86(maddubs_epi16)(unsigned_bytes.raw, signed_bytes.raw)};
#else
  const Words u = AsWords(unsigned_bytes);
  const Words s = AsWords(signed_bytes);
  const Words even =
      hn::Mul(hn::And(u, hn::Set(kI16, 0xFF)), hn::ShiftRight<8>(hn::ShiftLeft<8>(s)));
  const Words odd_u = AsWords(hn::ShiftRight<8>(hn::BitCast(kU16, u)));
  return Words(vmlaq_s16(even.raw, odd_u.raw, hn::ShiftRight<8>(s).raw));
#endif
}

// Adds each lane's two words.
HWY_INLINE Ints AddWordPairs(Ints sum, Words words) {
#if HWY_ARCH_X86
  return DotWords(sum, words, hn::Set(kI16, 1));
#else
  return Ints(vpadalq_s16(sum.raw, words.raw));
#endif
}

// Without an instruction that sums bytes into 32 bits, widening is a third of the work, so several
// DotBytePairs are first added as words. Their operands are scaled so that the sum fits; these are
// the most that cost next to no precision.
inline constexpr int kKeyByteSteps = KVS_HAS_BYTE_DOT ? 1 : 2;
inline constexpr int kValueByteSteps = KVS_HAS_BYTE_DOT ? 1 : 4;

// The largest unsigned operand of DotBytes and DotByteSteps.
inline constexpr int kLargestUnsignedByte = KVS_HAS_SIGNED_DOT ? 127 : 255;

// Adds each lane's four products. Without KVS_HAS_BYTE_DOT, DotBytePairs's limit holds.
HWY_INLINE Ints DotBytes(Ints sum, Bytes unsigned_bytes, Bytes signed_bytes) {
#if KVS_HAS_SIGNED_DOT
  KVS_ARM_ACCUMULATE("sdot", "16b", sum.raw, unsigned_bytes.raw, signed_bytes.raw);
  return sum;
#elif KVS_HAS_BYTE_DOT && HWY_ARCH_ARM
  KVS_ARM_ACCUMULATE("usdot", "16b", sum.raw, unsigned_bytes.raw, signed_bytes.raw);
  return sum;
#elif KVS_HAS_BYTE_DOT
  KVS_X86_ACCUMULATE("vpdpbusd", sum.raw, unsigned_bytes.raw, signed_bytes.raw);
  return sum;
#else
  return AddWordPairs(sum, DotBytePairs(unsigned_bytes, signed_bytes));
#endif
}

// The same over kSteps vectors of each, whose products must fit in a word together.
template <int kSteps>
HWY_INLINE Ints DotByteSteps(Ints sum, const Bytes* unsigned_bytes, const Bytes* signed_bytes) {
  if constexpr (kSteps == 1) return DotBytes(sum, unsigned_bytes[0], signed_bytes[0]);
  Words pairs = DotBytePairs(unsigned_bytes[0], signed_bytes[0]);
  KVS_UNROLL
  for (int s = 1; s < kSteps; ++s)
    pairs = hn::Add(pairs, DotBytePairs(unsigned_bytes[s], signed_bytes[s]));
  return AddWordPairs(sum, pairs);
}

// The largest weight of DotWeightBytes.
inline constexpr int kLargestWeightByte = KVS_HAS_SIGNED_DOT ? 2 * kLargestUnsignedByte : 255;

// DotByteSteps for softmax weights, which need all 8 bits. A signed dot product takes two halves.
template <int kSteps>
HWY_INLINE Ints DotWeightBytes(Ints sum, const Bytes* weights, const Bytes* values) {
  if constexpr (KVS_HAS_SIGNED_DOT) {
    static_assert(!KVS_HAS_SIGNED_DOT || kSteps == 1);
    const Bytes half = hn::ShiftRight<1>(*weights);
    return DotBytes(DotBytes(sum, half, *values), hn::Sub(*weights, half), *values);
  }
  return DotByteSteps<kSteps>(sum, weights, values);
}

// The widest table that costs a single instruction.
inline constexpr int kNativeTableBits = KVS_HAS_BYTE_PERMUTE ? 6 : 4;

// Looks up 2^kBits bytes, for kBits of 4 to 6. Indices must be in range.
template <int kBits>
class ByteTable {
 public:
  // Written out, because an implicit constructor would lack this instruction set.
  HWY_INLINE ByteTable() {}

  // `entries` has 64 bytes, and `bias` is added to each.
  HWY_INLINE void Load(const int8_t* entries, uint8_t bias = 0) {
    const auto* bytes = reinterpret_cast<const uint8_t*>(entries);
    if constexpr (KVS_HAS_BYTE_PERMUTE && kVectorBytes == 64 && kBits > 4) {
      parts_[0] = hn::Add(hn::LoadU(kU8, bytes), hn::Set(kU8, bias));
    } else {
      for (int64_t part = 0; part < kParts; ++part)
        parts_[part] = hn::Add(hn::LoadDup128(kU8, bytes + 16 * part), hn::Set(kU8, bias));
      // x86 shuffles give 0 for a negative index, so each part holds its change from the one
      // before.
      for (int part = kParts - 1; part > 0 && HWY_ARCH_X86; --part) {
        parts_[part] = hn::Xor(parts_[part], parts_[part - 1]);
      }
    }
  }

  HWY_INLINE Bytes operator[](Bytes index) const {
#if KVS_HAS_BYTE_PERMUTE && KVS_X86_BITS == 512
    if constexpr (kBits > 4) return Bytes{_mm512_permutexvar_epi8(index.raw, parts_[0].raw)};
#elif HWY_ARCH_ARM
    if constexpr (kBits == 5) return Bytes(vqtbl2q_u8({{parts_[0].raw, parts_[1].raw}}, index.raw));
    if constexpr (kBits == 6) {
      return Bytes(
          vqtbl4q_u8({{parts_[0].raw, parts_[1].raw, parts_[2].raw, parts_[3].raw}}, index.raw));
    }
#endif
    Bytes result = hn::TableLookupBytes(parts_[0], index);
    for (int part = 1; part < kParts; ++part) {
      index = hn::Sub(index, hn::Set(kU8, 16));
      result = hn::Xor(result, hn::TableLookupBytes(parts_[part], index));
    }
    return result;
  }

 private:
  static constexpr int kParts = 1 << (kBits - 4);
  Bytes parts_[kParts];
};

#if HWY_ARCH_X86 && KVS_X86_BITS < 512
// Moves a bit of each byte to the top, and leaves no byte zero. Additions run on every pipe.
template <int kBit>
HWY_INLINE Bytes BitToSign(Bytes codes) {
  Bytes moved = hn::Or(codes, hn::Set(kU8, 1));
  for (int bit = kBit; bit < 7; ++bit) moved = hn::Add(moved, moved);
  return moved;
}
#endif

// `yes` where that bit of the code is set.
template <int kBit>
HWY_INLINE Bytes SelectByBit(Bytes codes, Bytes yes, Bytes no) {
#if KVS_X86_BITS == 256
  // In assembly, because GCC adds a comparison to the intrinsic.
  const Words top = kBit == 7 ? AsWords(codes) : hn::ShiftLeft<7 - kBit>(AsWords(codes));
  Bytes chosen;
  KVS_X86_BLEND_BYTES(chosen.raw, no.raw, yes.raw, top.raw);
  return chosen;
#else
  return hn::IfThenElse(hn::TestBit(codes, hn::Set(kU8, 1 << kBit)), yes, no);
#endif
}

template <int kBit>
HWY_INLINE Bytes NegateByBit(Bytes codes, Bytes values) {
#if KVS_X86_BITS == 512
  const __mmask64 negative = _mm512_test_epi8_mask(codes.raw, hn::Set(kU8, 1 << kBit).raw);
  return Bytes{_mm512_mask_sub_epi8(values.raw, negative, hn::Zero(kU8).raw, values.raw)};
#elif HWY_ARCH_X86
  return Bytes{KVS_X86(sign_epi8)(values.raw, BitToSign<kBit>(codes).raw)};
#else
  return SelectByBit<kBit>(codes, hn::Sub(hn::Zero(kU8), values), values);
#endif
}

// Tiny softmax weights make subnormal products, which cost x86 processors a hundred cycles each.
class ScopedFlushToZero {
 public:
#if HWY_ARCH_X86
  ScopedFlushToZero() : saved_(_mm_getcsr()) { _mm_setcsr(kMaskedNearestFlushing); }
  ~ScopedFlushToZero() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kMaskedNearestFlushing = 0x9FC0;
  unsigned saved_;
#endif
};

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
