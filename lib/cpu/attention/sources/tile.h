// What the attention and scan kernels read. Any source of keys presents them as tiles.
#pragma once

#include <cstdint>
#include <span>

#include "cpu/pages/cpu_codec.h"
#include "cpu/runtime/prefetch.h"

namespace kvs::cpu {

inline constexpr int kTileTokens = kPageTokens;
inline constexpr int64_t kMostTileHeads = 16;
// For few query rows, staging a float format costs more than it saves.
inline constexpr int64_t kMostDirectRows = 8;

// NOLINTNEXTLINE(performance-no-int-to-ptr)
inline const uint8_t* RowAt(uintptr_t address) { return reinterpret_cast<const uint8_t*>(address); }

// The keys or the values of a tile.
struct TileSide {
  const uint8_t* Row(int64_t token) const {
    return listed != nullptr ? listed[token] : rows + token * stride;
  }
  // That row of those to be prefetched, which need not exist.
  uintptr_t RowAhead(int64_t token) const {
    return listed != nullptr ? reinterpret_cast<uintptr_t>(listed[token + ahead])
                             : Ahead(rows) + token * AheadStride();
  }
  int64_t AheadStride() const { return ahead_stride != 0 ? ahead_stride : stride; }
  bool scaled() const { return scales != nullptr || float_scales != nullptr; }
  bool rotated() const { return TraitsOf(encoding).fib(); }
  // Where a part of the side to be prefetched would be, if it is laid out as this one.
  uintptr_t Ahead(const uint8_t* part) const { return reinterpret_cast<uintptr_t>(part) + ahead; }

  // All 64 FibQuant rows are readable with 64 bytes to spare, whatever the count.
  const uint8_t* rows = nullptr;
  int64_t stride = 0;
  intptr_t ahead = 0;
  // If set, these take the place of `rows`, and `ahead` counts entries. They come in sixteens.
  const uint8_t* const* listed = nullptr;
  Encoding encoding = Encoding::kF32;
  const CpuCodec* codec = nullptr;  // Read only for FibQuant.
  const uint8_t* scales = nullptr;  // [64] finite bf16, or null.
  PrefetchQueue* queue = nullptr;   // If set, stepped through as well.
  bool transposed = false;          // An index that IsScannedByTables.

  // Not for FibQuant. fp8 needs scales of either type.
  const float* float_scales = nullptr;  // [heads, 64], in place of `scales`.
  int64_t ahead_stride = 0;             // Of the rows to be prefetched, if it is not `stride`.
  int64_t head_step = 0;                // Bytes from a head's row to the next head's.
  // If not 0, rows this far past those ahead are prefetched too, so that each gets two chances.
  intptr_t further = 0;
};

// Tokens up to `end` whose keys were centred on one mean. The mean is padded as in a page.
struct MeanRun {
  int end;
  const uint8_t* mean;
  const float* scores = nullptr;  // Its product with each query row, and 3 spare; or null.
};

// Bit i stands for token i of a tile.
using TokenBits = uint64_t;

inline TokenBits FirstTokens(int64_t count) {
  return count >= kTileTokens ? ~TokenBits{0} : (TokenBits{1} << count) - 1;
}

struct Tile {
  // Of the first token. Every query sees all of a tile with a bias, wherever its tokens came from.
  int64_t position = 0;
  int count = 0;
  int32_t offset = 0;               // Its keys count as turned by so many more positions.
  TokenBits shown = ~TokenBits{0};  // No query sees the others. Not for a tile with a bias.
  TileSide keys;
  TileSide values;
  std::span<const MeanRun> means;  // Empty unless keys are centred.
  intptr_t mean_ahead = 0;         // From a lone mean to the one to be prefetched.
  Type mean_type = Type::kF16;
  bool values_share_means = false;
  const float* bias = nullptr;          // [64] base-2 logits, added after any soft cap; or null.
  const uint32_t* positions = nullptr;  // Of the tokens of a tile with a bias, for RowMasks.
  // Several only of a caller's tensors. Each is read by an equal share of one chunk of rows.
  int64_t heads = 1;
};

// Tiles with FibQuant values come before all others, and a source has one FibQuant codec a side.
class TileSource {
 public:
  virtual ~TileSource() = default;

  // Null when there are no more. A tile lasts until the next call.
  virtual const Tile* Next() = 0;
};

}  // namespace kvs::cpu
