// The register tile of the kernels over entries. One side's 32-bit elements are broadcast and the
// other's lie across the lanes, so neither is transposed.
#pragma once

#include "cpu/runtime/kernels/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

inline constexpr int kStepsAtOnce = 8;

struct AddingWordProducts {
  static HWY_INLINE Ints Add(Ints sum, Floats a, Floats b) {
    return DotWords(sum, AsWords(a), AsWords(b));
  }
};

// Adds to sums[r][v] the products of rows[r * stride + s * kStepStride] and vector s of panel v,
// for each step s. `panels` is [kVectors, steps, lanes]; `steps` is a multiple of kStepsAtOnce.
template <class Policy, int64_t kStepStride = 1, class Sum, int kRows, int kVectors>
HWY_INLINE void AddBroadcastProducts(const float* rows, int64_t stride, const float* panels,
                                     int64_t steps, Sum (&sums)[kRows][kVectors]) {
  const float* row[kRows];
  const float* panel[kVectors];
  for (int r = 0; r < kRows; ++r) row[r] = rows + r * stride;
  for (int v = 0; v < kVectors; ++v) panel[v] = panels + v * steps * kLanes;
  const float* const end = panels + steps * kLanes;
  do {
    KVS_UNROLL
    for (int64_t s = 0; s < kStepsAtOnce; ++s) {
      Floats loaded[kVectors];
      for (int v = 0; v < kVectors; ++v) loaded[v] = Pinned(LoadFloats(panel[v] + s * kLanes));
      KVS_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const Floats element = Splat(LoadUnaligned<float>(row[r] + s * kStepStride));
        for (int v = 0; v < kVectors; ++v)
          sums[r][v] = Pinned(Policy::Add(sums[r][v], element, loaded[v]));
      }
    }
    KVS_UNROLL
    for (const float*& next : row) next = PinnedPointer(next + kStepsAtOnce * kStepStride);
    KVS_UNROLL
    for (const float*& next : panel) next = PinnedPointer(next + kStepsAtOnce * kLanes);
  } while (panel[0] != end);
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
