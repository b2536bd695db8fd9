#include "cpu/simd/functions.h"

namespace kvs::cpu::KVS_ISA {

extern const Kernels kKernels;
const Kernels kKernels{Widen, Narrow, Within, Rotate, Encode, Attend};

}  // namespace kvs::cpu::KVS_ISA
