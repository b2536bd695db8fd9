// The arguments of the decode kernel in which each warp attends tiles of its own.
#pragma once

#include "gpu/attention/attention_params.h"

namespace kvs::gpu {

// The bits that two adjacent channels take, in any of the formats that the kernel reads.
constexpr int PairBits(Encoding encoding) {
  const FormatTraits& format = TraitsOf(encoding);
  if (format.on_grid()) return 2 * format.grid.code_bits() / format.grid.block_size;
  return 2 * 8 * static_cast<int>(SizeOf(format.type()));
}

// If so, a tile of the pass is one contiguous run of bytes, with no unused slots.
constexpr bool IsWholePages(const KeyPass& pass) {
  return pass.sources == 1 << kSealedPages && !pass.listed;
}

// The format of sealed pages that has a loop of its own, with constant strides.
inline constexpr Encoding kStreamedEncoding = Encoding::kFib4;

// Shared memory holds the job, the rows' terms and factors, the queries, the codebooks, and then a
// private region ("room") for each warp. In a centred pass, the queries' two terms come last. At
// the end, each warp's sums take the place of everything from the queries on.
struct WarpShape {
  static constexpr int kRows = 8;
  static constexpr int kTokens = 32;
  static constexpr int kMostWarps = 8;
  static constexpr int kStages = 2;        // Streamed tiles in flight.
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
  // The rooms hold these floats while the queries are rotated.
  constexpr int rotation_bytes() const { return 4 * kRows * dim; }
  // Of one warp: for each row a total, a unit and the sums of values.
  constexpr int sums_bytes() const { return kRows * (32 + 4 * dim); }

  int dim;  // 64, 128 or 256, which is the kernel's variant.
};

// How a tile's keys or values lie in shared memory. Padding keeps the rows that lanes read together
// off each other's banks: those are adjacent keys, but values 8 tokens apart.
struct StagedRows {
  static constexpr StagedRows Of(int side, Encoding encoding, int dim) {
    const int bytes = dim * PairBits(encoding) / 16;
    if (side == kValueSide) return {bytes, 32, 3};
    return {bytes, bytes >= 128 && 512 % bytes == 0 ? 16 : 0, 0};
  }

  constexpr int PaddingBefore(int token) const { return (token >> padding_shift) * padding; }
  constexpr int Offset(int token) const { return token * row_bytes + PaddingBefore(token); }
  constexpr int chunks() const { return WarpShape::kTokens * row_bytes / 16; }
  constexpr int bytes() const { return Offset(WarpShape::kTokens - 1) + row_bytes; }

  int row_bytes = 0;
  int padding = 0;  // After every 2^padding_shift rows.
  int padding_shift = 0;
};

struct WarpSide {
  Encoding encoding = Encoding::kF16;
  StagedRows rows;
  int chunk_inverse = 0;  // Chunk c of a tile is in row c * chunk_inverse >> 16.
  int tile = 0;           // Its place in a room.
  // The codebook starts at the last shared address up to this offset that is so aligned.
  int table = 0;
  int table_alignment = 16;
};

struct WarpMemory {
  WarpSide sides[2];
  bool streamed = false;  // The pass is whole sealed pages of kStreamedEncoding.
  int warps = 0;          // That have a room. The others only help to start and to finish.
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
