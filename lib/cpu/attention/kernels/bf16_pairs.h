// Prefill in bf16, where the processor has a bf16 dot product. A 32-bit element is then two
// adjacent channels of a query or a key, or one channel or weight of two adjacent tokens.
//
// With KVS_BF16_STAND_IN, any instruction set takes this path, with two multiply-adds in place of
// that instruction. That is how it is tested on other processors.
#pragma once

#include "cpu/runtime/kernels/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

#if defined(KVS_BF16_STAND_IN) || (KVS_HAS_BF16_DOT && HWY_ARCH_ARM)
inline constexpr bool kMayPairBf16 = true;
inline bool HasBf16Dot() { return true; }
#elif KVS_HAS_BF16_DOT
inline constexpr bool kMayPairBf16 = true;
inline bool HasBf16Dot() { return KVS_X86_SUPPORTS("avx512bf16"); }
#else
inline constexpr bool kMayPairBf16 = false;
inline bool HasBf16Dot() { return false; }
#endif

// Adds each lane's two products.
HWY_INLINE void AddBf16Pairs(Floats& sum, Floats a, Floats b) {
#if KVS_HAS_BF16_DOT && !defined(KVS_BF16_STAND_IN)
  auto raw = sum.raw;
#if HWY_ARCH_ARM
  KVS_ARM_ACCUMULATE("bfdot", "8h", raw, a.raw, b.raw);
#else
  KVS_X86_ACCUMULATE("vdpbf16ps", raw, a.raw, b.raw);
#endif
  sum = Floats{raw};
#else
  const Ints lower = hn::Set(kI32, 0xFFFF);
  AddProduct(sum, AsFloats(hn::AndNot(lower, AsInts(a))), AsFloats(hn::AndNot(lower, AsInts(b))));
  AddProduct(sum, AsFloats(hn::ShiftLeft<16>(AsInts(a))), AsFloats(hn::ShiftLeft<16>(AsInts(b))));
#endif
}

// Sizes are multiples of kMaxLanes.

// Fills queries.coded and their gains, exactly, from plain queries that are bf16 times `scale`.
void PairQueries(const QuerySet& queries, float scale);
// Into [dim / 2, ScoreBuffers::kStride].
void StageKeyPairs(const TileSide& keys, int64_t count, int64_t dim, const ScoreBuffers& buffers);
// `staged` counts tokens, and has a row for each two. A last odd one is paired with zeros.
void StageValuePairs(const TileSide& values, int64_t dim, FloatRows staged);
// Rounds [rows, 64] weights into [rows, 32].
void PairWeights(const float* weights, int64_t rows, int32_t* pairs);

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
