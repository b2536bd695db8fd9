#include "gpu/attention/warp_decode.h"

#include <algorithm>

#include "gpu/attention/dispatch.h"
#include "gpu/attention/tile_routes.h"

namespace kvs::gpu {
namespace {

// Returns where it ends. A code of under a byte is joined to the address without a carry.
int PlaceCodebook(const CodecView& codec, int first, WarpSide& side) {
  if (!codec.fib()) return first;
  const int bytes = codec.codewords * WarpShape::kEntryBytes;
  if (codec.code_bits < 8) side.table_alignment = bytes;
  side.table = first + side.table_alignment - 16;
  return side.table + bytes;
}

bool WarpsCanCopy(const AttentionCall& call, const KeyPass& pass, int side) {
  const CodecView& codec = call.sources[pass.first_source][side].codec;
  if (codec.fib()) return !pass.listed || codec.row_bytes % 16 == 0;
  return RowsLieInChunks(call, pass, side, codec.type());
}

}  // namespace

std::optional<WarpMemory> PlanWarpMemory(const Gpu& gpu, const AttentionCall& call,
                                         const KeyPass& pass) {
  const WarpShape shape{call.key_dim};
  if (!gpu.Enabled(kDecodeKernels) || call.value_dim != shape.dim ||
      !gpu.CanLaunch<WarpDecodeParams>(shape.dim) || !WarpsCanCopy(call, pass, kKeySide) ||
      !WarpsCanCopy(call, pass, kValueSide)) {
    return std::nullopt;
  }
  const CodecView& keys = call.sources[pass.first_source][kKeySide].codec;
  const CodecView& values = call.sources[pass.first_source][kValueSide].codec;
  WarpMemory memory;
  memory.room_bytes = WarpShape::kRoomHeadBytes + (pass.centred ? WarpShape::kLogitsBytes : 0);
  for (const int side : {kKeySide, kValueSide}) {
    WarpSide& staged = memory.sides[side];
    staged.encoding = (side == kKeySide ? keys : values).encoding;
    const int row_bytes = shape.dim * PairBits(staged.encoding) / 16;
    staged.row_chunks = row_bytes % 16 == 0 ? row_bytes / 16 : 0;
    staged.chunk_inverse = static_cast<int>(CeilDiv(16 << 16, row_bytes));
    staged.tile_chunks = WarpShape::kTokens * row_bytes / 16;
    staged.padding = StagedPitch(side, row_bytes) - row_bytes;
    staged.step = 512 + 512 / row_bytes * staged.padding;
    staged.tile = memory.room_bytes;
    memory.room_bytes += WarpShape::kTokens * StagedPitch(side, row_bytes);
  }
  if (values.fib()) memory.room_bytes += 16;  // A lane may read a word past its codes.
  memory.room_bytes = std::max(memory.room_bytes, shape.least_room_bytes());

  WarpSide& key_side = memory.sides[kKeySide];
  WarpSide& value_side = memory.sides[kValueSide];
  memory.rooms = PlaceCodebook(
      keys, pass.centred ? shape.tables_offset() : shape.mean_terms_offset(), key_side);
  value_side.table = key_side.table;
  if (values.encoding == keys.encoding) {
    value_side.table_alignment = key_side.table_alignment;
  } else {
    memory.rooms = PlaceCodebook(values, memory.rooms, value_side);
  }

  constexpr int kLeastWarps = 3;
  int residents = shape.Residents(SharedBytesOf(gpu.info()));
  for (; residents > 0 && memory.warps < kLeastWarps; --residents) {
    const int64_t rooms =
        (SharedBytesOfBlock(gpu.info(), residents) - memory.rooms) / memory.room_bytes;
    memory.warps = static_cast<int>(std::min<int64_t>(rooms, WarpShape::kMostWarps));
  }
  memory.bytes = memory.rooms + memory.warps * memory.room_bytes;
  return memory.warps >= 2 ? std::optional(memory) : std::nullopt;
}

}  // namespace kvs::gpu
