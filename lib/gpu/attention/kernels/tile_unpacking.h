// Turns stored keys and values into operands: in shared memory, or for fib4 in registers.
#pragma once

#include "gpu/attention/kernels/tile_block.h"

namespace kvs::gpu {

template <class T>
KVS_DEVICE void FillTable(const CodecView& codec, const SideRoute& side) {
  const int words = TableWords(codec.codewords, codec.block_size);
  const int chunk_shift = side.table_shift - 4;
  KVS_NO_UNROLL
  for (int first = ThreadOfRun(T::job()); first < words; first += T::kThreads) {
    const int16_t* levels = codec.levels + (codec.block_size == 1 ? first : 2 * first);
    const uint32_t word = PackPair<T::kType>(levels[0], codec.block_size == 1 ? 0 : levels[1]);
    Chunk* copies = Shared<Chunk>(side.table) + (first << chunk_shift);
    // Each lane starts at another chunk, to stay off the others' banks.
    for (int chunk = 0; chunk < 1 << chunk_shift; ++chunk)
      copies[(chunk + first) & ((1 << chunk_shift) - 1)] = {{word, word, word, word}};
  }
}

// This lane's copy of a codebook.
class LaneTable {
 public:
  KVS_DEVICE explicit LaneTable(const SideRoute& side)
      : stride_(1U << side.table_shift), own_(side.table + (4 * LaneIndex() & (stride_ - 1))) {}

  KVS_DEVICE uint32_t operator[](uint32_t word) const {
    return *Shared<uint32_t>(static_cast<int>(word * stride_ + own_));
  }
  KVS_DEVICE uint32_t OfByte(uint32_t codes, int byte) const {
    return (*this)[PermuteBytes(codes, 0, 0x4440 + byte)];
  }

 private:
  uint32_t stride_;
  uint32_t own_;
};

// The codes of eight channels are `bytes` long.
KVS_DEVICE uint64_t ReadCodes(const SideRoute& side, const uint8_t* slot, const uint8_t* row,
                              int token, int chunk, int bytes) {
  uint64_t codes = 0;
  if (side.staged) {
    const int offset = token * side.pitch + chunk * bytes;
    const auto* words = reinterpret_cast<const uint32_t*>(slot + (offset & ~3));
    codes = words[0] | uint64_t{words[((offset & 3) + bytes - 1) / 4]} << 32;
    // Two words are enough: 6 bytes start at an even offset, and 8 at a whole word.
    return codes >> (8 * (offset & 3));
  }
  if (row == nullptr) return 0;
  if (bytes % 4 == 0) {
    const auto* words = reinterpret_cast<const uint32_t*>(row + chunk * bytes);
    return words[0] | uint64_t{words[bytes / 4 - 1]} << 32;
  }
  KVS_NO_UNROLL
  for (int byte = bytes - 1; byte >= 0; --byte) codes = codes << 8 | row[chunk * bytes + byte];
  return codes;
}

KVS_DEVICE Chunk LookUp(const LaneTable& table, uint64_t codes, int block_size, int bits) {
  const uint32_t mask = (1U << bits) - 1;
  const auto low = static_cast<uint32_t>(codes);
  Chunk chunk;
  if (block_size == 1) {
    const auto high = static_cast<uint32_t>(codes >> (4 * bits));
    KVS_UNROLL
    for (int pair = 0; pair < 4; ++pair) {
      const uint32_t two = (pair < 2 ? low : high) >> (2 * bits * (pair % 2));
      chunk.words[pair] = LowHalves(table[two & mask], table[two >> bits & mask]);
    }
  } else if (block_size == 2) {
    KVS_UNROLL
    for (int pair = 0; pair < 4; ++pair) chunk.words[pair] = table[low >> (bits * pair) & mask];
  } else {
    KVS_UNROLL
    for (int pair = 0; pair < 4; ++pair)
      chunk.words[pair] = table[2 * (low >> (bits * (pair / 2)) & mask) + pair % 2];
  }
  return chunk;
}

KVS_DEVICE uint32_t Fp8PairAsF16(uint32_t four, int half) {
  constexpr uint32_t kTimes256 = 0x5C005C00;
  return MultiplyAddF16Pairs(Fp8PairInF16Fields(four, half), kTimes256, 0);
}

KVS_DEVICE Chunk Fp8AsF16(uint64_t codes) {
  Chunk chunk;
  KVS_UNROLL
  for (int pair = 0; pair < 4; ++pair)
    chunk.words[pair] = Fp8PairAsF16(static_cast<uint32_t>(codes >> (32 * (pair / 2))), pair % 2);
  return chunk;
}

// Gives the tile as [tokens, pitch] operands. Every thread of the block must make the call.
template <class T>
KVS_DEVICE const uint8_t* Unpacked(const AttentionCall& call, const KeyPass& pass, int side,
                                   const TileTokens<T::kTokens>& tokens, const uint8_t* slot) {
  const SideRoute route = T::route(side);
  if (T::kPlain || route.route == Route::kCopy || route.route == Route::kRegisters) return slot;
  uint8_t* const tile = Shared<uint8_t>(pass.memory.unpacked);
  const int chunk = T::Thread() % T::kRowChunks;
  const bool within = 8 * chunk < (side == kKeySide ? call.key_dim : call.value_dim);
  const auto fill = [&](auto make) {
    KVS_NO_UNROLL
    for (int token = T::Thread() / T::kRowChunks; token < T::kTokens;
         token += T::kThreads / T::kRowChunks) {
      Chunk made{};
      if (within) made = make(token, tokens.rows[side][token]);
      Write(made, tile + (token * T::kPitch + 16 * chunk));
    }
  };
  if (route.route == Route::kTable) {
    const CodecView& codec = call.sources[kSealedPages][side].codec;
    const LaneTable table(route);
    const int block_size = codec.block_size;
    const int bits = codec.code_bits;
    const int bytes = bits >> (block_size / 2);
    fill([&](int token, const uint8_t* row) {
      return LookUp(table, ReadCodes(route, slot, row, token, chunk, bytes), block_size, bits);
    });
  } else if (route.route == Route::kFp8) {
    fill([&](int token, const uint8_t* row) {
      return Fp8AsF16(ReadCodes(route, slot, row, token, chunk, 8));
    });
  } else {
    fill([&](int token, const uint8_t* row) {
      if (row == nullptr) return Chunk{};
      const SourceSide& source = call.sources[tokens.sources[token]][side];
      const int64_t stride = source.channel_stride;
      return PackOctet(T::kType,
                       ReadStrided(source.codec.type(), row + 8 * chunk * stride, stride));
    });
  }
  SyncBlock();
  return tile;
}

// fib4's byte is a pair of channels, which is a word of an operand. The queries' channels are in
// the order of DepthOfChannel. `rows` is the first of 16 tokens.
template <class T>
KVS_DEVICE void ScoreFib4(SideRoute side, const uint8_t* rows, Sums& scores) {
  constexpr int kLaneBytes = T::kDim / 2 / kDepthGroups;
  constexpr int kReadBytes = kLaneBytes < 16 ? kLaneBytes : 16;
  constexpr int kReadSteps = kReadBytes / kLanePairs;
  const LaneTable table(side);
  KVS_UNROLL
  for (int read = 0; read < kLaneBytes / kReadBytes; ++read) {
    Words<kReadBytes / 4> codes[kLaneRows];
    KVS_UNROLL
    for (int slot = 0; slot < kLaneRows; ++slot) {
      codes[slot] = Read<Words<kReadBytes / 4>>(
          rows + (RowAt(slot) * side.pitch + DepthGroup() * kLaneBytes + read * kReadBytes));
    }
    KVS_UNROLL
    for (int step = 0; step < kReadSteps; ++step) {
      ColumnOperand keys;
      KVS_UNROLL
      for (int word = 0; word < kLaneRows * kLanePairs; ++word) {
        const int slot = word / kLanePairs;
        const int byte = step * kLanePairs + word % kLanePairs;
        keys.Pair(slot, word % kLanePairs) = table.OfByte(codes[slot].at[byte / 4], byte % 4);
      }
      const uint8_t* queries = T::queries() + (read * kReadSteps + step) * 2 * kTile;
      Multiply<T::kType>(scores, LoadRows(queries, T::kPitch), keys);
    }
  }
}

// Column c of tile t of the sums is channel c * kSteps + t, so that a lane reads adjacent bytes.
template <class T>
KVS_DEVICE void AccumulateFib4(SideRoute side, const uint8_t* rows, const RowOperand& weights,
                               Sums (&sums)[T::kSteps]) {
  constexpr int kLaneBytes = T::kSteps / 2;
  constexpr int kReadBytes = kLaneBytes < 4 ? kLaneBytes : 4;
  const LaneTable table(side);
  KVS_UNROLL
  for (int first = 0; first < kLaneBytes; first += kReadBytes) {
    uint32_t codes[kLaneRows * kLanePairs][2];
    KVS_UNROLL
    for (int word = 0; word < kLaneRows * kLanePairs; ++word) {
      KVS_UNROLL
      for (int half = 0; half < 2; ++half) {
        const uint8_t* from = rows + ((DepthAt(word % kLanePairs) + half) * side.pitch +
                                      RowAt(word / kLanePairs) * kLaneBytes + first);
        codes[word][half] = kReadBytes == 4 ? Read<uint32_t>(from) : Read<uint16_t>(from);
      }
    }
    KVS_UNROLL
    for (int byte = 0; byte < kReadBytes; ++byte) {
      ColumnOperand even;
      ColumnOperand odd;
      KVS_UNROLL
      for (int word = 0; word < kLaneRows * kLanePairs; ++word) {
        const uint32_t token = table.OfByte(codes[word][0], byte);
        const uint32_t next = table.OfByte(codes[word][1], byte);
        even.Pair(word / kLanePairs, word % kLanePairs) = LowHalves(token, next);
        odd.Pair(word / kLanePairs, word % kLanePairs) = HighHalves(token, next);
      }
      Multiply<T::kType>(sums[2 * (first + byte)], weights, even);
      Multiply<T::kType>(sums[2 * (first + byte) + 1], weights, odd);
    }
  }
}

}  // namespace kvs::gpu
