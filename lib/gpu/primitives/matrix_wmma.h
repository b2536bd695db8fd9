// matrix.h on RDNA3's WMMA 16x16x16. Rows are its B and columns its A. The two halves of the warp
// hold the same operands, and the even and the odd columns of the sums.
#pragma once

#include "gpu/primitives/matrix_parts.h"

namespace kvs::gpu {

inline constexpr int kLaneSums = 8;
inline constexpr int kLaneRows = 1;
inline constexpr int kLanePairs = 8;

struct Sums {
  float values[kLaneSums];
};

struct alignas(16) RowOperand {
  KVS_DEVICE uint32_t& Pair(int /*slot*/, int pair) { return words[pair]; }

  uint32_t words[kLanePairs];
};
using ColumnOperand = RowOperand;

constexpr int RowSlot(int /*element*/) { return 0; }
KVS_DEVICE int RowAt(int /*slot*/) { return LaneIndex() % 16; }
KVS_DEVICE int DepthGroup() { return 0; }
constexpr int DepthOf(int /*group*/, int pair) { return 2 * pair; }
KVS_DEVICE int DepthAt(int pair) { return DepthOf(0, pair); }
KVS_DEVICE int ColumnAt(int element) { return 2 * element + LaneIndex() / 16; }
KVS_DEVICE bool LeadsRow() { return LaneIndex() < 16; }

template <class T, class Combine>
KVS_DEVICE T AcrossRow(T value, Combine combine) {
  return combine(value, ShuffleXor(value, 16));
}

template <Type kType>
KVS_DEVICE void Multiply(Sums& sums, const RowOperand& rows, const ColumnOperand& columns) {
  Wmma<kType>(sums.values, columns.words, rows.words);
}

template <Type kType>
KVS_DEVICE RowOperand ToOperand(const Sums& sums) {
  RowOperand operand;
  KVS_UNROLL
  for (int element = 0; element < kLaneSums; element += 2) {
    const uint32_t own = PackPair<kType>(sums.values[element], sums.values[element + 1]);
    const uint32_t other = ShuffleXor(own, 16);
    const uint32_t even = LeadsRow() ? own : other;
    const uint32_t odd = LeadsRow() ? other : own;
    operand.words[element] = LowHalves(even, odd);
    operand.words[element + 1] = HighHalves(even, odd);
  }
  return operand;
}

KVS_DEVICE RowOperand LoadRows(const uint8_t* at, int pitch) {
  return Read<RowOperand>(at + RowAt(0) * pitch);
}

KVS_DEVICE ColumnOperand LoadColumns(const uint8_t* at, int pitch) { return LoadRows(at, pitch); }

KVS_DEVICE ColumnOperand LoadColumnsTransposed(const uint8_t* at, int pitch) {
  ColumnOperand operand;
  KVS_UNROLL
  for (int pair = 0; pair < kLanePairs; ++pair)
    operand.words[pair] = ReadPairDown(at + (2 * pair * pitch + 2 * RowAt(0)), pitch);
  return operand;
}

}  // namespace kvs::gpu
