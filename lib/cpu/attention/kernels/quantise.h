// Rounds queries and weights to the integers that multiply staged codes, in staging.h's order and
// as finely as the sums of their products allow.
#pragma once

#include "cpu/runtime/kernels/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

inline constexpr int64_t kCodedWeightStride = kTileTokens / 2;

// Rounds a rotated query in place. A score is then gain * product + offset.
void QuantiseQuery(const CpuCodec& keys, float* query, float* temporary, float& gain,
                   float& offset);

// Rounds [rows, 64] weights into [rows, kCodedWeightStride]. An output is then gain * product.
// `gains` has room for a multiple of four rows.
//
// Rounding to nearest would drop every weight far below the tile's peak, and move equal ones all
// the same way. So each weight carries the rounding error of the one before it, starting from a
// dither that varies with `tile_number`. A tile then keeps its total, and no weight is biased.
void QuantiseWeights(const CpuCodec& values, const float* weights, int64_t rows,
                     int64_t tile_number, int32_t* coded, float* gains);

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
