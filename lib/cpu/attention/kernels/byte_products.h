// The prefill kernel's register tile. Query rows lie in the lanes, so all that the softmax does for
// a row is a vector operation, and keys and values are broadcast four bytes at a time.
#pragma once

#include <algorithm>

#include "cpu/attention/prefill_buffers.h"
#include "cpu/runtime/kernels/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

// A register tile is a group of rows by kTileWidth tokens, or by that many columns of values.
inline constexpr int kGroupVectors = kHas32Registers && kLanes == 4 ? 4 : 2;
inline constexpr int kTileWidth = (kHas32Registers ? 16 : 8) / kGroupVectors;
inline constexpr int64_t kGroupRows = kGroupVectors * kLanes;
static_assert(PrefillBuffers::kMostGroupRows % kGroupRows == 0);

inline constexpr int kLargestPackedByte = 63;

// Without a dot product of bytes, a run of this many steps is summed in words before it is widened.
// Words wrap around, so only a run's total must fit in one.
// Longer runs are faster, but round a row more coarsely.
inline constexpr int kLongRunSteps = 8;
inline constexpr int kShortRunSteps = 4;
inline constexpr int kValueRunSteps = kShortRunSteps;

// A dot product of signed bytes reads weights less this. Packed values have a last row that holds
// what each column's product then lacks.
inline constexpr int kWeightBias = KVS_HAS_SIGNED_DOT ? 128 : 0;

// The most that a row's magnitudes which meet in one word may add up to.
inline constexpr int kRunBudget = 32767 / kLargestPackedByte;

// DotBytes of keys, which have seven bits, or of weights less kWeightBias.
HWY_INLINE Ints DotPacked(Ints sum, Bytes first, Bytes signed_bytes) {
#if KVS_HAS_SIGNED_DOT
  KVS_ARM_ACCUMULATE("sdot", "16b", sum.raw, first.raw, signed_bytes.raw);
  return sum;
#else
  return DotBytes(sum, first, signed_bytes);
#endif
}

template <class V>
using RegisterTile = V[kTileWidth][kGroupVectors];

// Pinned, and not moved past another. Two products and then their two sums run 8% faster on Zen 3
// than a product and its sum in turn.
HWY_INLINE Words InOrder(Words words) {
#if HWY_ARCH_X86
  auto raw = words.raw;
  KVS_X86_PIN_VECTOR_IN_ORDER(raw);
  return Words{raw};
#else
  return words;
#endif
}

// Calls step(s, t, unsigned vectors, signed vectors) for each of kSteps steps and each t of a tile.
// `rows` is [steps, group rows] and `packed` is [steps, stride]; both advance.
template <int kSteps, bool kPackedIsUnsigned, class Step>
HWY_INLINE void ForEachStep(const int32_t*& rows, const float*& packed, int64_t stride,
                            const Step& step) {
  KVS_UNROLL
  for (int s = 0; s < kSteps; ++s, rows += kGroupRows, packed += stride) {
    Bytes own[kGroupVectors];
    for (int v = 0; v < kGroupVectors; ++v)
      own[v] = Pinned(AsBytes(hn::Load(kI32, rows + v * kLanes)));
    KVS_UNROLL
    for (int t = 0; t < kTileWidth; ++t) {
      Bytes all[kGroupVectors];
      all[0] = AsBytes(hn::Set(kI32, LoadUnaligned<int32_t>(packed + t)));
      for (int v = 1; v < kGroupVectors; ++v) all[v] = all[0];
      kPackedIsUnsigned ? step(s, t, all, own) : step(s, t, own, all);
    }
  }
}

// Adds a run of steps to `sums`, or with kFirst sets them. Keys are the unsigned side, and their
// runs begin from `starts`, which advances too.
template <bool kKeys, int kSteps, bool kFirst>
HWY_INLINE void AddRun(const int32_t*& rows, const float*& packed, int64_t stride,
                       const int32_t*& starts, RegisterTile<Ints>& sums) {
  const auto start = [&](int v) HWY_ATTR {
    return kKeys ? hn::Load(kI32, starts + v * kLanes) : hn::Zero(kI32);
  };
  if constexpr (KVS_HAS_BYTE_DOT) {
    ForEachStep<kSteps, kKeys>(
        rows, packed, stride, [&](int s, int t, const Bytes* a, const Bytes* b) HWY_ATTR {
          KVS_UNROLL
          for (int v = 0; v < kGroupVectors; ++v)
            sums[t][v] = Pinned(DotPacked(kFirst && s == 0 ? start(v) : sums[t][v], a[v], b[v]));
        });
  } else {
    RegisterTile<Words> words;
    ForEachStep<kSteps, kKeys>(
        rows, packed, stride, [&](int s, int t, const Bytes* a, const Bytes* b) HWY_ATTR {
          Words pairs[kGroupVectors];
          for (int v = 0; v < kGroupVectors; ++v) pairs[v] = InOrder(DotBytePairs(a[v], b[v]));
          KVS_UNROLL
          for (int v = 0; v < kGroupVectors; ++v)
            words[t][v] = InOrder(hn::Add(s == 0 ? AsWords(start(v)) : words[t][v], pairs[v]));
        });
    KVS_UNROLL
    for (int t = 0; t < kTileWidth; ++t) {
      KVS_UNROLL
      for (int v = 0; v < kGroupVectors; ++v)
        sums[t][v] = Pinned(AddWordPairs(kFirst ? hn::Zero(kI32) : sums[t][v], words[t][v]));
    }
    if constexpr (kKeys) starts += kGroupRows;
  }
}

// The products of a group's rows with kTileWidth packed keys, or columns of values.
template <bool kKeys, int kRunSteps>
HWY_INLINE void MultiplyBytes(const int32_t* rows, const float* packed, int64_t stride,
                              int64_t steps, const int32_t* starts, RegisterTile<Ints>& sums) {
  const int32_t* const end = rows + steps * kGroupRows;
  AddRun<kKeys, kRunSteps, true>(rows, packed, stride, starts, sums);
  if constexpr (kKeys) {
    while (rows != end) AddRun<true, kRunSteps, false>(rows, packed, stride, starts, sums);
  } else {
    KVS_UNROLL
    for (int step = kRunSteps; step < kTileTokens / 4; step += kRunSteps)
      AddRun<false, kRunSteps, false>(rows, packed, stride, starts, sums);
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
