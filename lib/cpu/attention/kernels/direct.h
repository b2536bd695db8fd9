// The products of up to kMostDirectRows query rows with a tile of floats, read where they lie.
#pragma once

#include "cpu/attention/kernels/products.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

// A side's rows are whole vectors. fp8 passes through `staged`, and comes out short by
// kFp8Shortfall. Both prefetch the rows ahead, and ignore gains and offsets. Scores and
// weights have a stride of kTileTokens.
void MultiplyKeysDirect(const Product& product, const TileSide& keys, float* staged);  // C = A B
void MultiplyValuesDirect(const Product& product, const TileSide& values,
                          float* staged);  // C += A B

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
