// Encodes one row of a packed format. Kernels::expand_entry decodes it.
#pragma once

#include "cpu/runtime/kernels.h"

namespace kvs::cpu {

// Overwrites `values`. `codes` is aligned to two bytes.
void PackRow(const Kernels& kernels, const Codec& codec, float* values, uint8_t* codes,
             uint8_t* scales);

}  // namespace kvs::cpu
