// The two passes over scores that top-k makes.
#include <bit>

#include "cpu/runtime/kernels/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

void FoldMaxima(const float* scores, int64_t count, float* maxima) {
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) {
    const Floats score = LoadFloats(scores + at);
    const Floats largest = LoadFloats(maxima + at);
    StoreFloats(hn::IfThenElse(hn::Gt(score, largest), score, largest), maxima + at);
  }
  for (; at < count; ++at) maxima[at] = scores[at] > maxima[at] ? scores[at] : maxima[at];
}

int64_t FindAtLeast(const float* scores, int64_t count, float threshold, int32_t* found) {
  int32_t* next = found;
  int64_t at = 0;
  for (; at + 64 <= count; at += 64) {
    uint64_t reached = 0;
    KVS_UNROLL
    for (int64_t i = 0; i < 64; i += kLanes) {
      reached |= MaskBits(hn::Ge(LoadFloats(scores + at + i), Splat(threshold))) << i;
    }
    for (; reached != 0; reached &= reached - 1)
      *next++ = static_cast<int32_t>(at + std::countr_zero(reached));
  }
  for (; at < count; ++at) {
    if (scores[at] >= threshold) *next++ = static_cast<int32_t>(at);
  }
  return next - found;
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
