// The shared memory of one block of the warp decode kernel.
#pragma once

#include "gpu/attention/kernels/tile_block.h"
#include "gpu/attention/kernels/warp/lanes.h"

namespace kvs::gpu {

using RowLogits = float[kWarpRows][WarpShape::kLogitsPitch];

struct alignas(16) WarpRoom {
  KVS_DEVICE uint8_t* At(int offset) { return reinterpret_cast<uint8_t*>(this) + offset; }

  union {
    float scales[2][kWarpTokens];
    uint16_t streamed_scales[WarpShape::kStages][2][kWarpTokens];  // bf16
  };
  RowLogits biases;
  // Only in a centred pass: for each tile of a round or, in a list, for each token of a tile.
  RowLogits means;
};
static_assert(offsetof(WarpRoom, means) == WarpShape::kRoomHeadBytes);

template <int kDim>
struct WarpBlock {
  static constexpr WarpShape Shape() { return {kDim}; }
  static constexpr int kPitch = Shape().pitch();
  // The pairs of channels that a lane reads of a key, and of a value.
  static constexpr int kKeyPairs = kDim / 2 / kDepthGroups;
  static constexpr int kValuePairs = kDim / 2 / kTile * kLaneRows;
  static constexpr int kQueryChunks = kKeyPairs / 4;

  static KVS_DEVICE Job& job() { return *Shared<Job>(); }
  static KVS_DEVICE RowTerms* terms() { return Shared<RowTerms>(TileShape::kJobBytes); }
  static KVS_DEVICE float* mean_factors() { return Shared<float>(Shape().mean_factors_offset()); }
  static KVS_DEVICE uint8_t* queries() { return Shared<uint8_t>(Shape().queries_offset()); }
  // Of the channels that a depth group multiplies. The groups' chunks alternate, to share no bank.
  static KVS_DEVICE Chunk& QueryChunk(int row, int group, int chunk) {
    return reinterpret_cast<Chunk*>(queries() + row * kPitch)[chunk * kDepthGroups + group];
  }
  static KVS_DEVICE uint8_t* mean_terms() { return Shared<uint8_t>(Shape().mean_terms_offset()); }
  static KVS_DEVICE uint32_t TableOf(const WarpSide& side) {
    return SharedAddress(Shared<uint8_t>(side.table)) & -side.table_alignment;
  }
  static KVS_DEVICE WarpRoom& room(const WarpMemory& memory, int warp) {
    return *Shared<WarpRoom>(memory.rooms + warp * memory.room_bytes);
  }
};

// Where a lane stands for a token of a tile, or a tile of a round. A wider warp repeats them.
KVS_DEVICE int OwnPlace() { return LaneIndex() % kWarpTokens; }

constexpr Type OperandTypeFor(Encoding encoding) {
  return encoding == Encoding::kBf16 ? Type::kBf16 : Type::kF16;
}

}  // namespace kvs::gpu
