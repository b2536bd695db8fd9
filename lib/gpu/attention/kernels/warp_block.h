// One block of the warp decode kernel: its lanes' roles, and its shared memory (a "room" a warp).
//
// A word of an operand is two channels of one token, which is what a code stands for. Each query
// row takes two lines of a product. In the values' product, one line has the weights in the low
// halves of its words and so sums the even channels, and the other the odd ones. Nothing is
// transposed.
#pragma once

#include "gpu/attention/kernels/tile_block.h"
#include "gpu/attention/warp_decode_params.h"

namespace kvs::gpu {

inline constexpr int kWarpRows = WarpShape::kRows;
inline constexpr int kWarpTokens = WarpShape::kTokens;
inline constexpr int kProductTokens = 8;
inline constexpr int kTokenGroups = kWarpTokens / kProductTokens;

// The query row of a lane's line. Its scores are those of two adjacent tokens in each group.
KVS_DEVICE int WarpRow(int slot) { return RowAt(slot) / 2; }
KVS_DEVICE bool HasOddLine() { return RowAt(0) % 2 != 0; }
KVS_DEVICE int FirstOwnToken(int group) { return group * kProductTokens + DepthAt(0); }

using RowLogits = float[kWarpRows][WarpShape::kLogitsPitch];

struct alignas(16) WarpRoom {
  KVS_DEVICE uint8_t* At(int offset) { return reinterpret_cast<uint8_t*>(this) + offset; }

  float scales[2][kWarpTokens];
  RowLogits biases;
  // Only in a centred pass: for each tile of a round or, in a list, for each token of a tile.
  RowLogits means;
};
static_assert(offsetof(WarpRoom, means) == WarpShape::kRoomHeadBytes);

template <int kDim>
struct WarpBlock {
  static constexpr WarpShape Shape() { return {kDim}; }
  static constexpr int kPitch = Shape().pitch();

  static KVS_DEVICE Job& job() { return *Shared<Job>(); }
  static KVS_DEVICE RowTerms* terms() { return Shared<RowTerms>(TileShape::kJobBytes); }
  static KVS_DEVICE float* mean_factors() { return Shared<float>(Shape().mean_factors_offset()); }
  static KVS_DEVICE uint8_t* queries() { return Shared<uint8_t>(Shape().queries_offset()); }
  static KVS_DEVICE uint8_t* mean_terms() { return Shared<uint8_t>(Shape().mean_terms_offset()); }
  static KVS_DEVICE uint32_t TableOf(const WarpSide& side) {
    return SharedAddress(Shared<uint8_t>(side.table)) & -side.table_alignment;
  }
  static KVS_DEVICE WarpRoom& room(const WarpMemory& memory, int warp) {
    return *Shared<WarpRoom>(memory.rooms + warp * memory.room_bytes);
  }
};

constexpr Type OperandTypeFor(Encoding encoding) {
  return encoding == Encoding::kBf16 ? Type::kBf16 : Type::kF16;
}

}  // namespace kvs::gpu
