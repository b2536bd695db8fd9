// One block of the prefill or decode kernel: its sizes, and the parts of its shared memory.
#pragma once

#include "gpu/attention/kernels/attention_results.h"
#include "gpu/primitives/matrix.h"

namespace kvs::gpu {

#if KVS_LAYOUT_MMA
inline constexpr MatrixLayout kMatrixLayout = MatrixLayout::kMma;
#elif KVS_LAYOUT_MFMA
inline constexpr MatrixLayout kMatrixLayout = MatrixLayout::kMfma;
#else
inline constexpr MatrixLayout kMatrixLayout = MatrixLayout::kWmma;
#endif
inline constexpr bool kCopiesAsynchronously = kMatrixLayout == MatrixLayout::kMma;

template <bool kIsDecode, Type kOperandType, int kHeadDim, bool kIsSmall, bool kIsPlain = false>
struct Tiles {
  static constexpr bool kDecode = kIsDecode;
  static constexpr Type kType = kOperandType;
  static constexpr int kDim = kHeadDim;
  static constexpr bool kPlain = kIsPlain;
  static constexpr TileShape Shape() {
    return {kMatrixLayout, kDecode, kType, kDim, kIsSmall, kPlain};
  }

  static constexpr int kRows = Shape().rows();
  static constexpr int kTokens = Shape().tokens();
  static constexpr int kThreads = Shape().threads();
  static constexpr int kPitch = Shape().pitch();
  static constexpr int kSteps = kDim / kTile;
  static constexpr int kRowChunks = kDim / 8;

  // For the loop over tiles. With WMMA, what derives from it is worked out again for each tile, and
  // so takes no registers in between.
  static KVS_DEVICE int Thread() {
    return kMatrixLayout == MatrixLayout::kWmma ? ThreadOfRun(job()) : ThreadIndex();
  }

  // A warp's part of the values' channels.
  static constexpr int kValueParts = Shape().value_parts();
  static constexpr int kValueSteps = kSteps / kValueParts;
  static KVS_DEVICE int FirstChannel() {
    return Thread() / kLanes % kValueParts * kValueSteps * kTile;
  }

  // Its part of the scores.
  static constexpr int kScoreParts = kThreads / kLanes / kValueParts;
  static constexpr int kRowTiles = kRows / kTile / (kDecode ? 1 : kScoreParts);
  static constexpr int kColumnTiles = kTokens / kTile / (kDecode ? kScoreParts : 1);
  static KVS_DEVICE int ScorePart() { return Thread() / kLanes / kValueParts; }
  static KVS_DEVICE int FirstRow() { return kDecode ? 0 : ScorePart() * kRowTiles * kTile; }
  static KVS_DEVICE int FirstColumn() { return kDecode ? ScorePart() * kColumnTiles * kTile : 0; }
  static KVS_DEVICE int Row(int tile, int slot) { return FirstRow() + tile * kTile + RowAt(slot); }
  static KVS_DEVICE int Column(int tile, int element) {
    return FirstColumn() + tile * kTile + ColumnAt(element);
  }

  static KVS_DEVICE bool IsScaled(const AttentionCall& call, const KeyPass& pass, int side) {
    return !kPlain && call.sources[pass.first_source][side].scales != nullptr;
  }

  static KVS_DEVICE Job& job() { return *Shared<Job>(); }
  // A copy of the pass's, in shared memory. Read from the kernel's arguments, all that derives from
  // it would be hoisted out of the tile loop, and spill registers.
  static KVS_DEVICE SideRoute& route(int side) { return Shared<SideRoute>(sizeof(Job))[side]; }
  static_assert(sizeof(Job) + 2 * sizeof(SideRoute) <= TileShape::kJobBytes);
  static KVS_DEVICE RowTerms* terms() { return Shared<RowTerms>(Shape().terms_offset()); }
  static KVS_DEVICE int* list() { return Shared<int>(Shape().list_offset()); }
  static KVS_DEVICE uint8_t* queries() { return Shared<uint8_t>(Shape().queries_offset()); }
  static KVS_DEVICE uint8_t* spare() { return Shared<uint8_t>(Shape().fixed_bytes()); }
};

// A tile's tokens. One that is not found has position -1, scales of 0, and usually no rows.
template <int kTokens>
struct alignas(16) TileTokens {
  const uint8_t* rows[2][kTokens];
  float scales[2][kTokens];
  int positions[kTokens];
  float biases[kTokens];
  uint8_t sources[kTokens];
};
static_assert(sizeof(TileTokens<32>) == size_t{32} * TileShape::kTokenBytes);

// The least power of two that is at least `value`, and its inverse. Both must be normal.
KVS_DEVICE float PowerOfTwoAbove(float value) {
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x7FFFFF) & kF32ExponentBits);
}
KVS_DEVICE float InverseOfPower(float power) {
  return std::bit_cast<float>(0x7F000000 - std::bit_cast<uint32_t>(power));
}

// FibQuant's operands are its integer levels, which stand for this much each.
KVS_DEVICE float OperandUnit(const CodecView& codec) { return codec.fib() ? codec.level_size : 1; }

}  // namespace kvs::gpu
