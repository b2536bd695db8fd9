#include "cpu/runtime/kernels/functions.h"
#include "hwy/contrib/math/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

void SoftCap(float* scores, int64_t count, float cap) {
  for (int64_t at = 0; at < count; at += kLanes) {
    const Floats ratio =
        hn::Clamp(hn::Div(LoadFloats(scores + at), Splat(cap)), Splat(-20), Splat(20));
    StoreFloats(hn::Mul(Splat(cap), hn::Tanh(kF32, ratio)), scores + at);
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
