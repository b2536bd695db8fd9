// Which lane holds what in the warp decode kernel's products.
//
// Stored keys and values are the large operand, A, and queries and weights the small one, B. A word
// of A is two channels of one token, which is what a code stands for. So in the values' product a
// query row takes two columns of B: one has its weights in the low halves of words, and so sums the
// even channels, and the other the odd ones. Nothing is transposed. A "set" is the rows that fill
// B.
//
// Each layout defines:
//
//   kRowSets, kOwnTokens     a lane has the scores of one row in each set, for that many tokens
//   OwnRow(set), OwnToken(i) that row and those tokens. The lane's sums of values are that row's
//   too FirstOwnEight()          the tokens lie among the 8 from this one ScaleOfOwnToken(eight, i)
//   picks from those tokens' bf16 scales FirstKeyToken()          the first of the kKeyLines keys
//   that a lane reads, kKeyLineTokens apart QueryRow()               the row of a lane's column in
//   the scores' product ScoreAt(products, set, i) finds a score in those products
//   SpreadWeights<type>(weights, columns) makes B for each of the values' kValueSteps
//   SumChannel(pairs, tile, element) the channel of a sum, where a lane reads `pairs` of a value
//   OwnRowLanes              reduces over the lanes that share a row
#pragma once

#include "gpu/attention/warp_decode_params.h"
#include "gpu/primitives/matrix.h"

namespace kvs::gpu {

inline constexpr int kWarpRows = WarpShape::kRows;
inline constexpr int kWarpTokens = WarpShape::kTokens;
inline constexpr int kKeyTiles = kWarpTokens / kTile;
inline constexpr int kKeyLines = kKeyTiles * kLaneRows;
inline constexpr int kKeyLineTokens = 8 / kKeyLines;
// A lane reads its share of the 8 values from this token on, two in each step.
KVS_DEVICE int FirstValueToken() { return 8 * DepthGroup(); }
inline constexpr int kValueSteps = 4;

using KeyProducts = float[kKeyTiles][4];
using WeightColumns = Words<2>[kValueSteps];

// Moves one half of a word to the half that this lane's column sums, and clears the other.
KVS_DEVICE uint32_t InOwnHalf(uint32_t word, int half) {
  const bool odd = RowAt(0) % 2 != 0;
  return PermuteBytes(word, 0, half == 0 ? (odd ? 0x1044 : 0x4410) : (odd ? 0x3244 : 0x4432));
}

#if KVS_LAYOUT_MMA
inline constexpr int kRowSets = 2;
inline constexpr int kOwnTokens = 4;

template <Type kType>
KVS_DEVICE void MultiplyStored(float (&sums)[4], const RowOperand& stored, const uint32_t* column) {
  Mma<kType>(sums, stored.words, column);
}

KVS_DEVICE int OwnRow(int set) { return DepthGroup() + 4 * set; }
KVS_DEVICE int FirstOwnEight() { return RowAt(0) / 2 * 8; }
KVS_DEVICE int OwnToken(int i) { return FirstOwnEight() + 2 * i + RowAt(0) % 2; }
KVS_DEVICE float ScaleOfOwnToken(const Chunk& eight, int i) {
  return std::bit_cast<float>(PermuteBytes(eight.words[i], 0, RowAt(0) % 2 != 0 ? 0x3244 : 0x1044));
}
KVS_DEVICE int FirstKeyToken() { return OwnToken(0); }
KVS_DEVICE int QueryRow() { return RowAt(0) / 2 + RowAt(0) % 2 * 4; }
KVS_DEVICE float ScoreAt(const KeyProducts& products, int set, int i) {
  return products[i / 2][i % 2 * 2 + set];
}

// One lane has the row's weights of the even tokens among this lane's values, and another the odd.
template <Type kType>
KVS_DEVICE void SpreadWeights(const float (&weights)[kOwnTokens], WeightColumns& columns) {
  KVS_UNROLL
  for (int step = 0; step < kValueSteps; step += 2) {
    const uint32_t own = PackPair<kType>(weights[step], weights[step + 1]);
    KVS_UNROLL
    for (int pair = 0; pair < 2; ++pair) {
      const uint32_t two = Shuffle(own, 4 * (2 * DepthGroup() + pair) + RowAt(0) / 2);
      columns[step].at[pair] = InOwnHalf(two, 0);
      columns[step + 1].at[pair] = InOwnHalf(two, 1);
    }
  }
}

KVS_DEVICE int SumChannel(int pairs, int tile, int element) {
  return 2 * pairs * RowAt(0) + 4 * tile + element;
}

struct OwnRowLanes {
  static KVS_DEVICE bool Leads() { return RowAt(0) == 0; }
  template <class Combine>
  static KVS_DEVICE float Across(float value, Combine combine) {
    KVS_UNROLL
    for (int mask = kDepthGroups; mask < kLanes; mask *= 2)
      value = combine(value, ShuffleXor(value, mask));
    return value;
  }
};
#else
// MFMA's result has the layout of its B. A row's two columns both find its scores, and keep them.
inline constexpr int kRowSets = 1;
inline constexpr int kOwnTokens = 8;

template <Type kType>
KVS_DEVICE void MultiplyStored(float (&sums)[4], const RowOperand& stored, const uint32_t* column) {
  Mfma<kType>(sums, stored.words, column);
}

KVS_DEVICE int OwnRow(int /*set*/) { return RowAt(0) / 2; }
KVS_DEVICE int FirstOwnEight() { return 8 * DepthGroup(); }
KVS_DEVICE int OwnToken(int i) { return FirstOwnEight() + i; }
KVS_DEVICE float ScaleOfOwnToken(const Chunk& eight, int i) {
  const uint32_t two = eight.words[i / 2];
  return std::bit_cast<float>(i % 2 != 0 ? two & 0xFFFF0000 : two << 16);
}
KVS_DEVICE int FirstKeyToken() { return RowAt(0) / 4 * 8 + RowAt(0) % 4; }
KVS_DEVICE int QueryRow() { return OwnRow(0); }
KVS_DEVICE float ScoreAt(const KeyProducts& products, int /*set*/, int i) {
  return products[i / 4][i % 4];
}

template <Type kType>
KVS_DEVICE void SpreadWeights(const float (&weights)[kOwnTokens], WeightColumns& columns) {
  KVS_UNROLL
  for (int step = 0; step < kValueSteps; ++step) {
    const uint32_t two = PackPair<kType>(weights[2 * step], weights[2 * step + 1]);
    columns[step] = {{InOwnHalf(two, 0), InOwnHalf(two, 1)}};
  }
}

KVS_DEVICE int SumChannel(int pairs, int tile, int element) {
  return 2 * (pairs * ColumnAt(element) + tile) + RowAt(0) % 2;
}

struct OwnRowLanes {
  static KVS_DEVICE bool Leads() { return LeadsRow() && RowAt(0) % 2 == 0; }
  template <class Combine>
  static KVS_DEVICE float Across(float value, Combine combine) {
    return AcrossRow(value, combine);
  }
};
#endif

inline constexpr int kSetRows = kWarpRows / kRowSets;

// One step of the scores' product. pairs(line) gives two words of each of a lane's keys.
template <Type kType, class Pairs>
KVS_DEVICE void MultiplyKeys(KeyProducts& products, Pairs pairs, const uint32_t* query) {
  KVS_UNROLL
  for (int tile = 0; tile < kKeyTiles; ++tile) {
    RowOperand keys;
    KVS_UNROLL
    for (int slot = 0; slot < kLaneRows; ++slot) {
      const Words<2> two = pairs(tile * kLaneRows + slot);
      keys.Pair(slot, 0) = two.at[0];
      keys.Pair(slot, 1) = two.at[1];
    }
    MultiplyStored<kType>(products[tile], keys, query);
  }
}

}  // namespace kvs::gpu
