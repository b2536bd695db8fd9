// matrix.h on AMD's MFMA 16x16x16. Its result has the layout of its B, so rows are B and columns A.
#pragma once

#include "gpu/primitives/matrix_parts.h"

namespace kvs::gpu {

inline constexpr int kLaneSums = 4;
inline constexpr int kLaneRows = 1;
inline constexpr int kLanePairs = 2;

struct Sums {
  float values[kLaneSums];
};

struct alignas(8) RowOperand {
  KVS_DEVICE uint32_t& Pair(int /*slot*/, int pair) { return words[pair]; }

  uint32_t words[kLanePairs];
};
using ColumnOperand = RowOperand;

constexpr int RowSlot(int /*element*/) { return 0; }
KVS_DEVICE int RowAt(int /*slot*/) { return LaneIndex() % 16; }
KVS_DEVICE int DepthGroup() { return LaneIndex() / 16; }
constexpr int DepthOf(int group, int pair) { return 4 * group + 2 * pair; }
KVS_DEVICE int DepthAt(int pair) { return DepthOf(DepthGroup(), pair); }
KVS_DEVICE int ColumnAt(int element) { return 4 * DepthGroup() + element; }
KVS_DEVICE bool LeadsRow() { return LaneIndex() < 16; }

template <class T, class Combine>
KVS_DEVICE T AcrossRow(T value, Combine combine) {
  value = combine(value, ShuffleXor(value, 16));
  return combine(value, ShuffleXor(value, 32));
}

template <Type kType>
KVS_DEVICE void Multiply(Sums& sums, const RowOperand& rows, const ColumnOperand& columns) {
  Mfma<kType>(sums.values, columns.words, rows.words);
}

template <Type kType>
KVS_DEVICE RowOperand ToOperand(const Sums& sums) {
  return {{PackPair<kType>(sums.values[0], sums.values[1]),
           PackPair<kType>(sums.values[2], sums.values[3])}};
}

KVS_DEVICE RowOperand LoadRows(const uint8_t* at, int pitch) {
  return Read<RowOperand>(at + (RowAt(0) * pitch + 2 * DepthAt(0)));
}

KVS_DEVICE ColumnOperand LoadColumns(const uint8_t* at, int pitch) { return LoadRows(at, pitch); }

KVS_DEVICE ColumnOperand LoadColumnsTransposed(const uint8_t* at, int pitch) {
  at += DepthAt(0) * pitch + 2 * RowAt(0);
  return {{ReadPairDown(at, pitch), ReadPairDown(at + 2 * pitch, pitch)}};
}

}  // namespace kvs::gpu
