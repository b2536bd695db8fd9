// Vectors held one to a lane, as [dim, lanes]. Each lane then does plain scalar arithmetic in one
// order, so every instruction set gets the same bits.
#pragma once

#include "cpu/runtime/kernels/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

// Transposes up to kLanes rows into RoundUp(dim, 4) columns `stride` floats apart.
void RowsToColumns(FloatRows rows, int64_t dim, float* columns, int64_t stride);

// The Hadamard transform, unscaled, of each run of `span` columns. `span` is a power of two.
void Hadamard(float* columns, int64_t dim, int64_t span);

// Rotates `columns`, using `spare` of the same size, and returns whichever holds the result.
float* RotateColumns(const Rotation& rotation, bool inverse, float* columns, float* spare);

// The rows from `first` on that fill one vector.
inline FloatRows LaneRows(FloatRows rows, int64_t first) {
  return {rows.Row(first), rows.stride, static_cast<int>(std::min(rows.count - first, kLanes))};
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
