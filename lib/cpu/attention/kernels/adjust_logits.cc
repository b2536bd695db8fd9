#include "cpu/runtime/kernels/functions.h"
#include "hwy/contrib/math/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

void AdjustLogits(const LogitRule& rule, float* scores, int64_t count) {
  constexpr float kSaturated = 20;  // From here on, tanh is 1 in f32.
  const Floats cap = Splat(rule.softcap);
  for (int64_t at = 0; at < count; at += kLanes) {
    const Floats ratio =
        hn::Clamp(hn::Div(LoadFloats(scores + at), cap), Splat(-kSaturated), Splat(kSaturated));
    StoreFloats(hn::Mul(cap, hn::Tanh(kF32, ratio)), scores + at);
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
