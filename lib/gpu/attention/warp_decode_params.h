// The arguments of NVIDIA's decode kernel, in which each warp attends tiles of its own.
#pragma once

#include "gpu/attention/attention_params.h"

namespace kvs::gpu {

// The bits that two adjacent channels take, in any of the formats that the kernel reads.
constexpr int PairBits(Encoding encoding) {
  const FormatTraits& format = TraitsOf(encoding);
  if (format.on_grid()) return 2 * format.grid.code_bits() / format.grid.block_size;
  return 2 * 8 * static_cast<int>(SizeOf(format.type()));
}

// The bytes from one stored row to the next in shared memory. Rows whose size is a power of two
// are padded, or they would share their banks.
constexpr int StagedPitch(int side, int row_bytes) {
  const bool padded = row_bytes >= (side == kKeySide ? 128 : 32) && 512 % row_bytes == 0;
  return row_bytes + (padded ? 16 : 0);
}

// Shared memory holds the job, the rows' terms and factors, the queries, the codebooks, and then a
// private region ("room") for each warp. In a centred pass, the queries' two terms come last.
struct WarpShape {
  static constexpr int kRows = 8;
  static constexpr int kTokens = 32;
  static constexpr int kMostWarps = 8;
  static constexpr int kEntryBytes = 128;  // Of a codebook: a copy in every bank.
  // A room starts with the tile's scales, and a bias for each row and token.
  static constexpr int kLogitsPitch = kTokens + 2;
  static constexpr int kLogitsBytes = 4 * kRows * kLogitsPitch;
  static constexpr int kRoomHeadBytes = 8 * kTokens + kLogitsBytes;

  constexpr int Occupancy() const { return dim == 256 ? 1 : 2; }
  constexpr int Residents(int64_t shared_bytes) const {
    return shared_bytes >= 160'000 ? Occupancy() : 1;
  }

  constexpr int pitch() const { return 2 * dim + 16; }
  constexpr int mean_factors_offset() const {
    return TileShape::kJobBytes + kRows * TileShape::kRowTermsBytes;
  }
  constexpr int queries_offset() const { return mean_factors_offset() + 4 * kRows; }
  constexpr int mean_terms_offset() const { return queries_offset() + kRows * pitch(); }
  constexpr int tables_offset() const { return mean_terms_offset() + 2 * kRows * pitch(); }
  // At the end a room holds the warp's sums instead of a tile.
  constexpr int sums_pitch() const { return dim + 4; }
  constexpr int least_room_bytes() const { return kRoomHeadBytes + 4 * kRows * sums_pitch(); }

  int dim;  // 64, 128 or 256, which is the kernel's variant.
};

struct WarpSide {
  Encoding encoding = Encoding::kF16;
  int row_chunks = 0;     // 0 if a row is not whole chunks of 16 bytes.
  int chunk_inverse = 0;  // Chunk c of a tile is in row c * chunk_inverse >> 16.
  int tile_chunks = 0;
  int padding = 0;  // After each row.
  int step = 0;     // In shared memory, from any chunk to the 32nd after it.
  int tile = 0;     // Its place in a room.
  // The codebook starts at the last shared address up to this offset that is so aligned.
  int table = 0;
  int table_alignment = 16;
};

struct WarpMemory {
  WarpSide sides[2];
  int warps = 0;  // That have a room. The others only help to start and to finish.
  int rooms = 0;
  int room_bytes = 0;
  int bytes = 0;
};

// Each row block is cut into `pieces` of WarpShape::kRows.
struct WarpDecodeParams {
  static constexpr char kName[] = "warp_decode";

  AttentionCall call;
  WarpMemory memories[kSourceKinds];  // Of the call's passes.
  int pieces;
};

}  // namespace kvs::gpu
