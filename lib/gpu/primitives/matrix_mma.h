// matrix.h on NVIDIA's mma.m16n8k16. Rows are its A; columns are two of its B.
#pragma once

#include "gpu/primitives/matrix_parts.h"

namespace kvs::gpu {

inline constexpr int kLaneSums = 8;
inline constexpr int kLaneRows = 2;
inline constexpr int kLanePairs = 2;

struct Sums {
  float values[kLaneSums];
};

struct RowOperand {
  KVS_DEVICE uint32_t& Pair(int slot, int pair) { return words[2 * pair + slot]; }

  uint32_t words[4];
};

struct ColumnOperand {
  KVS_DEVICE uint32_t& Pair(int slot, int pair) { return words[2 * slot + pair]; }

  uint32_t words[4];
};

constexpr int RowSlot(int element) { return element / 2 % 2; }
KVS_DEVICE int RowAt(int slot) { return LaneIndex() / 4 + 8 * slot; }
KVS_DEVICE int DepthGroup() { return LaneIndex() % 4; }
constexpr int DepthOf(int group, int pair) { return 2 * group + 8 * pair; }
KVS_DEVICE int DepthAt(int pair) { return DepthOf(DepthGroup(), pair); }
KVS_DEVICE int ColumnAt(int element) { return DepthAt(element / 4) + element % 2; }
KVS_DEVICE bool LeadsRow() { return DepthGroup() == 0; }

template <class T, class Combine>
KVS_DEVICE T AcrossRow(T value, Combine combine) {
  return WarpReduce<4>(value, combine);
}

template <Type kType>
KVS_DEVICE void Multiply(Sums& sums, const RowOperand& rows, const ColumnOperand& columns) {
  Mma<kType>(sums.values, rows.words, columns.words);
  Mma<kType>(sums.values + 4, rows.words, columns.words + 2);
}

template <Type kType>
KVS_DEVICE RowOperand ToOperand(const Sums& sums) {
  RowOperand operand;
  KVS_UNROLL
  for (int word = 0; word < 4; ++word)
    operand.words[word] = PackPair<kType>(sums.values[2 * word], sums.values[2 * word + 1]);
  return operand;
}

KVS_DEVICE RowOperand LoadRows(const uint8_t* at, int pitch) {
  RowOperand operand;
  LoadMatrices<false>(operand.words, at + (LaneIndex() % 16 * pitch + LaneIndex() / 16 * 16));
  return operand;
}

KVS_DEVICE ColumnOperand LoadColumns(const uint8_t* at, int pitch) {
  const int lane = LaneIndex();
  ColumnOperand operand;
  LoadMatrices<false>(operand.words, at + ((lane % 8 + lane / 16 * 8) * pitch + lane / 8 % 2 * 16));
  return operand;
}

KVS_DEVICE ColumnOperand LoadColumnsTransposed(const uint8_t* at, int pitch) {
  ColumnOperand operand;
  LoadMatrices<true>(operand.words, at + (LaneIndex() % 16 * pitch + LaneIndex() / 16 * 16));
  return operand;
}

}  // namespace kvs::gpu
