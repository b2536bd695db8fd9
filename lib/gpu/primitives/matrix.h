// One warp's product of 16x16x16 tiles: sums[row][column] += rows[row][k] * columns[column][k].
// Operands are f16 or bf16, and sums are f32. On every target a lane holds few rows of the sums,
// and sums become a row operand cheaply, so queries are rows and keys are columns.
//
// Every lane must make each call, except those that only give indexes. Each layout defines:
//
//   kLaneSums, kLaneRows     how many sums a lane holds, and in how many rows
//   RowSlot(element)         which of its rows holds that sum; constexpr
//   RowAt(slot)              that row, from 0 to 15
//   ColumnAt(element)        that sum's column
//   AcrossRow(value, op)     reduces over the lanes that share a row, all of which get the result
//   LeadsRow()               true in one of those lanes
//   Multiply<type>(sums, rows, columns)
//   ToOperand<type>(sums)    the sums, rounded, with their columns as k
//   LoadRows(at, pitch)      from shared memory laid out [row][k]
//   LoadColumns(at, pitch)   from [column][k]
//   LoadColumnsTransposed    from [k][column]
//
// `at` and `pitch` (bytes) are multiples of 16. An odd multiple keeps a pitch off bank conflicts.
//
// To make an operand in registers instead: a lane holds kLaneRows lines (rows or columns), which
// are RowAt(slot), and kLanePairs pairs of each, which are k = DepthAt(pair) and the next. The word
// is operand.Pair(slot, pair). Lanes with one DepthGroup(), of kDepthGroups, hold the same k, which
// is DepthOf(group, pair). Where two lanes hold the same line and k, they must agree.
#pragma once

#include "gpu/primitives/kernel.h"

#if KVS_LAYOUT_MMA
#include "gpu/primitives/matrix_mma.h"
#elif KVS_LAYOUT_MFMA
#include "gpu/primitives/matrix_mfma.h"
#else
#include "gpu/primitives/matrix_wmma.h"
#endif

namespace kvs::gpu {

inline constexpr int kDepthGroups = kTile / (2 * kLanePairs);

// Calls visit(sum, index) for each of the kCount * kLaneSums / kLaneRows sums in one of a lane's
// rows.
template <int kCount, class Visit>
KVS_DEVICE void AlongRow(Sums (&tiles)[kCount], int slot, Visit visit) {
  int index = 0;
  KVS_UNROLL
  for (int at = 0; at < kCount * kLaneSums; ++at) {
    if (RowSlot(at % kLaneSums) == slot)
      visit(tiles[at / kLaneSums].values[at % kLaneSums], index++);
  }
}

// Multiplies each of a lane's rows by its factor.
template <int kCount>
KVS_DEVICE void ScaleRows(Sums (&tiles)[kCount], const float (&factors)[kLaneRows]) {
  KVS_UNROLL
  for (int tile = 0; tile < kCount; ++tile) {
    KVS_UNROLL
    for (int element = 0; element < kLaneSums; ++element)
      tiles[tile].values[element] *= factors[RowSlot(element)];
  }
}

}  // namespace kvs::gpu
