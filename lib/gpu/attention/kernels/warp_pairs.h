// Turns a lane's share of a stored row into words of operands, in registers.
#pragma once

#include "gpu/attention/kernels/tile_unpacking.h"
#include "gpu/attention/kernels/warp_block.h"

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

  // `offset` is as aligned as kBytes is. `table` is the codebook's shared address.
  KVS_DEVICE StoredPairs(const uint8_t* tile, int offset, uint32_t table)
      : own_copy_(table + OwnCopy()) {
    if constexpr (kBytes % 4 == 0) {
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

  // Pairs 2 step and 2 step + 1.
  KVS_DEVICE Words<2> Two(int step) const {
    if constexpr (kEncoding == Encoding::kF16 || kEncoding == Encoding::kBf16) {
      return {{words_[2 * step], words_[2 * step + 1]}};
    } else if constexpr (kEncoding == Encoding::kFp8) {
      return {{Fp8PairAsF16(words_[step], 0), Fp8PairAsF16(words_[step], 1)}};
    } else if constexpr (kBlockSize == 4) {
      return Read<Words<2>>(Entry(step));
    } else if constexpr (kBlockSize == 2) {
      return {{Word(2 * step), Word(2 * step + 1)}};
    } else {
      static_assert(kBlockSize == 1);
      return {{LowHalves(Word(4 * step), Word(4 * step + 1)),
               LowHalves(Word(4 * step + 2), Word(4 * step + 3))}};
    }
  }

 private:
  static constexpr int kWords = (kBytes + 3) / 4;
  static constexpr int kBlockSize = TraitsOf(kEncoding).grid.block_size;

  static KVS_DEVICE int OwnCopy() {
    return LaneIndex() * (kBlockSize == 4 ? 8 : 4) & (WarpShape::kEntryBytes - 1);
  }

  KVS_DEVICE const uint8_t* Entry(int code) const {
    constexpr int kBits = TraitsOf(kEncoding).grid.code_bits();
    constexpr int kShift = 7;
    static_assert(WarpShape::kEntryBytes == 1 << kShift);
    const int word = code * kBits / 32;
    const int shift = code * kBits % 32;
    if constexpr (kBits == 8)
      return AtSharedAddress(DotBytes(words_[word], 0x80U << shift, own_copy_ + (0x7F << kShift)));
    const uint64_t window =
        words_[word] | (shift + kBits > 32 ? uint64_t{words_[(word + 1) % kWords]} << 32 : 0);
    const uint32_t moved = shift < kShift ? words_[word] << (kShift - shift)
                                          : static_cast<uint32_t>(window >> (shift - kShift));
    return AtSharedAddress((moved & ((1U << kBits) - 1) << kShift) | own_copy_);
  }
  KVS_DEVICE uint32_t Word(int code) const { return Read<uint32_t>(Entry(code)); }

  uint32_t own_copy_;
  uint32_t words_[kWords];
};

// Calls body(Constant<encoding>()). The default format is tested first.
template <class Body>
KVS_DEVICE void WithStoredEncoding(Encoding encoding, Body body) {
  if (encoding == Encoding::kFib4) return body(Constant<Encoding::kFib4>());
  WithEncoding<UnpacksToOperands>(encoding, body);
}

}  // namespace kvs::gpu
