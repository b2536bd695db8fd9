// The tiles of the prefill and decode kernels, and where things lie in their shared memory.
#pragma once

#include <cstdint>

#include "core/numbers.h"

namespace kvs::gpu {

// The matrix instructions of NVIDIA's GPUs, of AMD's CDNA and of its RDNA3.
enum class MatrixLayout : uint8_t { kMma, kMfma, kWmma };

// In decode, the warps share the rows and divide each tile's tokens. In prefill, the reverse.
// Neither the variant nor the threads may differ between AMD's two layouts.
struct TileShape {
  static constexpr int kJobBytes = 256;
  static constexpr int kRowTermsBytes = 40;
  static constexpr int kTokenBytes = 33;
  // After the queries, for use before the first tile and after the last.
  static constexpr int kLeastSpareBytes = 10240;

  constexpr uint32_t variant() const {
    return static_cast<uint32_t>(dim) << 4 | (plain ? 8 : 0) | (small ? 4 : 0) |
           static_cast<uint32_t>(type);
  }
  constexpr bool nvidia() const { return layout == MatrixLayout::kMma; }
  // So many warps find the same scores, and each sums its own part of the values' channels. With
  // WMMA, the sums of 256 channels would take half of a lane's registers.
  constexpr int value_parts() const { return layout == MatrixLayout::kWmma && dim == 256 ? 2 : 1; }
  constexpr int rows() const { return decode ? 16 : (small ? 64 : 128) / value_parts(); }
  constexpr int tokens() const { return small || (!decode && !plain) ? 32 : 64; }
  constexpr int threads() const { return decode && nvidia() ? 2 * tokens() : 128; }
  // Of a row of 16-bit elements. The padding keeps rows off each other's banks.
  constexpr int pitch() const { return 2 * dim + 16; }
  // Scores against the pages' means are found for this many tiles at once.
  constexpr int mean_tiles() const { return decode ? tokens() : 16; }

  // NVIDIA: blocks on a multiprocessor. AMD: waves on an execution unit. The widest heads need all
  // the registers.
  constexpr int Occupancy() const {
    if (dim == 256) return 1;
    return nvidia() && (decode || small) ? 3 : 2;
  }
  // The blocks that should share a processor with that much shared memory.
  constexpr int Residents(int64_t shared_bytes) const {
    if (decode) return shared_bytes >= 200'000 ? 3 : 2;
    return shared_bytes >= 160'000 || (small && dim < 256) ? 2 : 1;
  }

  constexpr int terms_offset() const { return kJobBytes; }
  constexpr int list_offset() const { return terms_offset() + rows() * kRowTermsBytes; }
  constexpr int queries_offset() const { return list_offset() + 4 * threads() + 16; }
  constexpr int fixed_bytes() const { return queries_offset() + rows() * pitch(); }

  MatrixLayout layout;
  bool decode;
  Type type;  // Of the operands: f16 or bf16.
  int dim;    // 64, 128 or 256. Narrower heads are padded.
  bool small;
  // Prefill has the registers for long tiles only if it leaves out scales, unpacking and
  // mask tensors.
  bool plain = false;
};

// How keys or values become operands.
enum class Route : uint8_t {
  kCopy,       // They are operands already.
  kConvert,    // Another float type or stride: read element by element, without staging.
  kFp8,        // Widened into shared memory.
  kTable,      // FibQuant, looked up into shared memory.
  kRegisters,  // fib4 in decode, looked up straight into operands.
};

struct SideRoute {
  Route route = Route::kCopy;
  bool staged = true;    // Its bytes pass through a slot of the pipeline.
  bool one_run = false;  // Rows are not whole chunks of 16 bytes, so a tile is copied as one row.
  int row_chunks = 0;
  int row_shift = 0;  // A row is copied by 2^row_shift threads.
  int pitch = 0;      // In the slot.

  // Word w of the codebook is at table + (w << table_shift), in 2^table_shift / 4 copies. With 32,
  // each lane has a bank to itself.
  int table = 0;
  int table_shift = 0;
};

// Offsets in shared memory. A step of the pipeline is one tile's keys, or its values.
struct TileMemory {
  static constexpr int kMostDepth = 5;

  // Tokens are found this many tiles ahead.
  constexpr int lead() const { return depth / 2 + 1; }

  SideRoute sides[2];
  int depth = 1;  // Steps in flight.
  int tokens = 0;
  int token_mask = 0;  // They are in a ring of token_mask + 1 tiles.
  int mean_scores = 0;
  int unpacked = 0;
  int slots = 0;
  int slot_bytes = 0;
  int bytes = 0;
};

// A codeword of one value takes a word, as a pair does.
constexpr int TableWords(int codewords, int block_size) {
  return block_size == 4 ? 2 * codewords : codewords;
}

}  // namespace kvs::gpu
