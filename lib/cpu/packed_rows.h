// One row of a packed format, to and from floats. `codes` is aligned to two bytes.
#pragma once

#include "cpu/kernels.h"

namespace kvs::cpu {

// Overwrites `values`.
void PackRow(const Kernels& kernels, const Codec& codec, float* values, uint8_t* codes,
             uint8_t* scales);
void UnpackRow(const Kernels& kernels, const Codec& codec, const uint8_t* codes,
               const uint8_t* scales, float* values);

}  // namespace kvs::cpu
