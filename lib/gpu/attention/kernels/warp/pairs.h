// Turns a lane's share of a stored row into words of operands, in registers.
#pragma once

#include "gpu/attention/kernels/tile_unpacking.h"
#include "gpu/attention/kernels/warp/block.h"

namespace kvs::gpu {

// A code of a whole byte finds its entry by one signed product, which puts the entries in this
// order.
constexpr int EntryOfCode(int code, int code_bits) { return code_bits == 8 ? code ^ 0x7F : code; }

// An entry is copies of a codeword: 32 of one word, or 16 of two. Every thread makes the call.
template <int kThreads>
KVS_DEVICE void FillCodebook(const CodecView& codec, uint8_t* table) {
  constexpr int kChunks = WarpShape::kEntryBytes / sizeof(Chunk);
  static_assert(kThreads >= 256);
  const int code = ThreadIndex();
  if (code >= codec.codewords) return;
  const int16_t* levels = codec.levels + code * codec.block_size;
  const uint32_t first = PackF16(levels[0], codec.block_size > 1 ? levels[1] : 0);
  const uint32_t second = codec.block_size > 2 ? PackF16(levels[2], levels[3]) : first;
  Chunk* entry = reinterpret_cast<Chunk*>(table) + EntryOfCode(code, codec.code_bits) * kChunks;
  // Each lane starts at another chunk, to stay off the others' banks.
  KVS_UNROLL
  for (int chunk = 0; chunk < kChunks; ++chunk)
    entry[(chunk + code) % kChunks] = {{first, second, first, second}};
}

template <Encoding kEncoding, int kPairs>
class StoredPairs {
 public:
  static constexpr int kPairBits = PairBits(kEncoding);
  static constexpr int kBytes = kPairs * kPairBits / 8;

  // `offset` is as aligned as kBytes is.
  KVS_DEVICE void Load(const uint8_t* tile, int offset) {
    if constexpr (kBytes == 2) {
      words_[0] = Read<uint16_t>(tile + offset);
    } else if constexpr (kBytes % 4 == 0) {
      constexpr int kRead = std::min(kBytes & -kBytes, 16) / 4;
      KVS_UNROLL
      for (int first = 0; first < kWords; first += kRead) {
        const auto read = Read<Words<kRead>>(tile + (offset + 4 * first));
        KVS_UNROLL
        for (int i = 0; i < kRead; ++i) words_[first + i] = read.at[i];
      }
    } else {
      const auto* around = reinterpret_cast<const uint32_t*>(tile + (offset & ~3));
      const uint32_t bytes = 0x3210 + 0x1111 * (offset & 3);
      KVS_UNROLL
      for (int i = 0; i < kWords; ++i) words_[i] = PermuteBytes(around[i], around[i + 1], bytes);
    }
  }

  // Pairs 2 step and 2 step + 1. `table` is the codebook's shared address.
  KVS_DEVICE Words<2> Two(int step, uint32_t table) const {
    const uint32_t own_copy = table + OwnCopy();
    [[maybe_unused]] const auto word = [&](auto code) {
      return Read<uint32_t>(Entry(code, own_copy));
    };
    if constexpr (kEncoding == Encoding::kF16 || kEncoding == Encoding::kBf16) {
      return {{words_[2 * step], words_[2 * step + 1]}};
    } else if constexpr (kEncoding == Encoding::kFp8) {
      return {{Fp8PairAsF16(words_[step], 0), Fp8PairAsF16(words_[step], 1)}};
    } else if constexpr (kBlockSize == 4) {
      return Read<Words<2>>(Entry(step, own_copy));
    } else if constexpr (kBlockSize == 2) {
      return {{word(2 * step), word(2 * step + 1)}};
    } else {
      static_assert(kBlockSize == 1);
      return {{LowHalves(word(4 * step), word(4 * step + 1)),
               LowHalves(word(4 * step + 2), word(4 * step + 3))}};
    }
  }

 private:
  static constexpr int kWords = (kBytes + 3) / 4;
  static constexpr int kBlockSize = TraitsOf(kEncoding).grid.block_size;

  static KVS_DEVICE int OwnCopy() {
    return LaneIndex() * (kBlockSize == 4 ? 8 : 4) & (WarpShape::kEntryBytes - 1);
  }

  KVS_DEVICE const uint8_t* Entry(int code, uint32_t own_copy) const {
    constexpr int kBits = TraitsOf(kEncoding).grid.code_bits();
    constexpr int kShift = 7;
    static_assert(WarpShape::kEntryBytes == 1 << kShift);
    const int word = code * kBits / 32;
    const int shift = code * kBits % 32;
    if constexpr (kBits == 8)
      return AtSharedAddress(DotBytes(words_[word], 0x80U << shift, own_copy + (0x7F << kShift)));
    const uint64_t window =
        words_[word] | (shift + kBits > 32 ? uint64_t{words_[(word + 1) % kWords]} << 32 : 0);
    const uint32_t moved = shift < kShift ? words_[word] << (kShift - shift)
                                          : static_cast<uint32_t>(window >> (shift - kShift));
    return AtSharedAddress((moved & ((1U << kBits) - 1) << kShift) | own_copy);
  }

  uint32_t words_[kWords];
};

// Where a lane's share of a tile's keys or values begins.
struct LaneShare {
  static KVS_DEVICE LaneShare Of(int side) {
    return side == kKeySide ? LaneShare{FirstKeyToken(), DepthGroup()}
                            : LaneShare{FirstValueToken(), RowAt(0)};
  }
  // The same. Otherwise every format's addresses would be hoisted out of the tile loop, and spill.
  KVS_DEVICE LaneShare Unhoisted() const {
    const uint32_t both = Shuffle(token << 8 | part, LaneIndex());
    return {static_cast<int>(both >> 8), static_cast<int>(both & 0xFF)};
  }

  int token;
  int part;  // Of the row.
};

// That share: a part of a row for each of its lines.
template <int kDim, Encoding kEncoding, int kSide>
struct LaneCodes {
  static constexpr bool kKeys = kSide == kKeySide;
  using Pairs =
      StoredPairs<kEncoding, kKeys ? WarpBlock<kDim>::kKeyPairs : WarpBlock<kDim>::kValuePairs>;

  // No padding lies between a lane's lines, unless it follows every row.
  static KVS_DEVICE Pairs Line(const uint8_t* tile, StagedRows rows, LaneShare share, int line) {
    Pairs pairs;
    pairs.Load(tile + rows.Offset(kKeys ? line * kKeyLineTokens : line),
               rows.Offset(share.token) + share.part * Pairs::kBytes);
    return pairs;
  }

  KVS_DEVICE void Load(const uint8_t* tile, StagedRows rows,
                       LaneShare share = LaneShare::Of(kSide)) {
    KVS_UNROLL
    for (int line = 0; line < kLines; ++line) lines[line] = Line(tile, rows, share, line);
  }

  static constexpr int kLines = kKeys ? kKeyLines : 2 * kValueSteps;
  Pairs lines[kLines];
};

}  // namespace kvs::gpu
