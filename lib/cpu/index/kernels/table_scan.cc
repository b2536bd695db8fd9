#include "cpu/index/kernels/table_scan.h"

#include <algorithm>

#include "cpu/attention/kernels/scorer.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

constexpr int kTableBias = 128;
// Blocks are padded to a multiple of this, with tables of zeros.
constexpr int64_t kLeastGroup = 4;

// Tokens are summed two vectors at a time, so that each load of a table serves twice.
constexpr int kVectors = kVectorBytes < kTileTokens ? 2 : 1;

constexpr int TableBits(const Codec& index) { return index.format.codewords <= 16 ? 4 : 5; }

// Unpacks a transposed index into [blocks, 64] bytes.
void StageCodes(const uint8_t* bytes, int64_t blocks, int bits, uint8_t* staged) {
  const auto load = [bytes](int64_t at)
                        HWY_ATTR { return hn::BitCast(kU16, hn::LoadU(kU8, bytes + at)); };
  const Bytes mask = hn::Set(kU8, static_cast<uint8_t>((1 << bits) - 1));
  int64_t block = 0;
  for (; bits == 4 && block + 4 <= blocks; block += 4) {
    KVS_UNROLL
    for (int64_t at = 0; at < int64_t{2} * kTileTokens; at += kVectorBytes) {
      const auto pair = load(block / 2 * kTileTokens + at);
      uint8_t* even = staged + block * kTileTokens + at + RoundDown(at, kTileTokens);
      hn::StoreU(hn::And(AsBytes(pair), mask), kU8, even);
      hn::StoreU(hn::And(AsBytes(hn::ShiftRight<4>(pair)), mask), kU8, even + kTileTokens);
    }
  }
  for (; block < blocks; ++block) {
    const int64_t row = (block * bits >> 3) * kTileTokens;
    const int shift = static_cast<int>(block * bits & 7);
    for (int64_t token = 0; token < kTileTokens; token += kVectorBytes) {
      Bytes codes = AsBytes(hn::ShiftRightSame(load(row + token), shift));
      if (shift + bits > 8) {
        const Bytes rest = AsBytes(hn::ShiftLeftSame(load(row + kTileTokens + token), 8 - shift));
        const Bytes low_bits = hn::Set(kU8, static_cast<uint8_t>(0xFF >> shift));
        codes = hn::Or(hn::And(low_bits, codes), hn::AndNot(low_bits, rest));
      }
      hn::StoreU(hn::And(codes, mask), kU8, staged + block * kTileTokens + token);
    }
  }
  if (blocks % kLeastGroup != 0)
    std::fill(staged + blocks * kTileTokens, staged + RoundUp(blocks, kLeastGroup) * kTileTokens,
              0);
}

// Summing bytes would need widening at every step. Instead this keeps a tree of rounded averages,
// which gives the sum to within 256, and the sum modulo 256, which then makes it exact.
template <int kBits, int kLevels>
HWY_INLINE void Average(const int8_t* tables, const uint8_t* codes, Bytes (&average)[kVectors],
                        Bytes (&wrapped)[kVectors]) {
  if constexpr (kLevels == 0) {
    ByteTable<kBits> table;
    table.Load(tables);
    KVS_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      average[v] = table[hn::LoadU(kU8, codes + v * kVectorBytes)];
      wrapped[v] = Pinned(hn::Add(wrapped[v], average[v]));
    }
  } else {
    constexpr int64_t kHalf = 1 << (kLevels - 1);
    Bytes second[kVectors];
    Average<kBits, kLevels - 1>(tables, codes, average, wrapped);
    Average<kBits, kLevels - 1>(tables + (kHalf << kBits), codes + kHalf * kTileTokens, second,
                                wrapped);
    KVS_UNROLL
    for (int v = 0; v < kVectors; ++v) average[v] = Pinned(hn::AverageRound(average[v], second[v]));
  }
}

// Adds the exact sums of one query's entries, 2^kLevels blocks at a time while that many remain.
template <int kBits, int kLevels>
HWY_INLINE int64_t AddGroups(const int8_t* tables, const uint8_t* codes, int64_t block,
                             int64_t blocks, Words (&sums)[2 * kVectors]) {
  constexpr int kGroup = 1 << kLevels;
  for (; block + kGroup <= blocks; block += kGroup) {
    Bytes average[kVectors];
    Bytes wrapped[kVectors];
    KVS_UNROLL
    for (int v = 0; v < kVectors; ++v) wrapped[v] = hn::Zero(kU8);
    Average<kBits, kLevels>(tables + (block << kBits), codes + block * kTileTokens, average,
                            wrapped);
    const Bytes group_and_minus_one = AsBytes(hn::Set(kU16, 0xFF00 + kGroup));
    KVS_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      const Bytes excess = Deinterleaved(hn::Sub(hn::ShiftLeft<kLevels>(average[v]), wrapped[v]));
      const Bytes mean = Deinterleaved(average[v]);
      sums[2 * v] = hn::Add(
          sums[2 * v], DotBytePairs(hn::InterleaveLower(kU8, mean, excess), group_and_minus_one));
      sums[2 * v + 1] =
          hn::Add(sums[2 * v + 1],
                  DotBytePairs(hn::InterleaveUpper(kU8, mean, excess), group_and_minus_one));
    }
  }
  return block;
}

template <int kBits>
HWY_NOINLINE void ScanTile(const Tile& tile, const QuerySet& queries, const ScoreBuffers& buffers,
                           const ScoreOutput& output) {
  const Codec& codec = tile.keys.codec->codec();
  const int64_t blocks = codec.blocks();
  const int64_t rows = queries.rows;
  const int64_t offset = tile.position - output.origin;
  const uint8_t* const mean = tile.means[0].mean;
  auto* const staged = reinterpret_cast<uint8_t*>(buffers.staged);
  // The mean, codes and scales are adjacent. Each row prefetches its share of those to come.
  uintptr_t ahead = tile.keys.Ahead(mean);
  const uintptr_t ahead_end = tile.keys.Ahead(tile.keys.scales) + kTileTokens * kScaleBytes;
  const uint32_t share = static_cast<uint32_t>(ahead_end - ahead) / static_cast<uint32_t>(rows) + 1;
  uintptr_t due = ahead;

  StageCodes(tile.keys.rows, blocks, codec.format.code_bits(), staged);
  HWY_ALIGN float scales[kTileTokens];
  KVS_UNROLL
  for (int64_t at = 0; at < kTileTokens; at += kLanes)
    StoreFloats(LoadAs<Type::kBf16>(kF32, tile.keys.scales + at * kScaleBytes), scales + at);
  float mean_scores[4];
  for (int64_t row = 0; row < rows; ++row) {
    for (due = std::min(due + share, ahead_end); ahead < due; ahead += 2 * kCacheLine)
      Prefetch(ahead, 2 * kCacheLine);
    if (row % 4 == 0) hn::StoreU(ScoreMean(queries, row, tile.mean_type, mean), kQuad, mean_scores);
    if (output.mean_scores != nullptr)
      output.mean_scores[offset / kTileTokens * rows + row] = mean_scores[row % 4];
    const auto* tables =
        reinterpret_cast<const int8_t*>(queries.coded + row * queries.coded_stride);
    float* const out = tile.count == kTileTokens ? output.rows[row] + offset : buffers.products;
    for (int64_t token = 0; token < kTileTokens; token += kVectors * kVectorBytes) {
      Words sums[2 * kVectors];
      KVS_UNROLL
      for (int v = 0; v < 2 * kVectors; ++v) sums[v] = hn::Zero(kI16);
      int64_t block = AddGroups<kBits, 5>(tables, staged + token, 0, blocks, sums);
      if (block < blocks) {
        block = AddGroups<kBits, 4>(tables, staged + token, block, blocks, sums);
        AddGroups<kBits, 2>(tables, staged + token, block, RoundUp(blocks, kLeastGroup), sums);
      }
      const Floats gain = Splat(queries.gains[row]);
      const Floats bias = Splat(queries.offsets[row]);
      const Floats mean_score = Splat(mean_scores[row % 4]);
      const Words zero = hn::Zero(kI16);
      KVS_UNROLL
      for (int64_t v = 0; v < int64_t{4} * kVectors; ++v) {
        const Words sum = v % 2 == 0 ? hn::InterleaveLower(kI16, sums[v / 2], zero)
                                     : hn::InterleaveUpper(kI16, sums[v / 2], zero);
        const Floats product = hn::MulAdd(hn::ConvertTo(kF32, AsInts(sum)), gain, bias);
        StoreFloats(hn::MulAdd(product, LoadFloats(scales + token + v * kLanes), mean_score),
                    out + token + v * kLanes);
      }
    }
    if (tile.count < kTileTokens) std::copy_n(out, tile.count, output.rows[row] + offset);
  }
}

}  // namespace

void BuildTables(const CpuCodec& index, float* query, float* temporary, float& gain,
                 float& offset) {
  const Codec& codec = index.codec();
  const int64_t k = codec.format.block_size;
  const int64_t blocks = codec.blocks();
  const int64_t entries = 1 << TableBits(codec);
  Floats largest = hn::Zero(kF32);
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t entry = 0; entry < entries; entry += kLanes) {
      Floats sum = hn::Zero(kF32);
      for (int64_t j = 0; j < k; ++j) {
        sum = hn::MulAdd(Splat(query[block * k + j]),
                         LoadFloats(&index.codebook_columns[j * kMostTableCodewords + entry]), sum);
      }
      largest = hn::Max(largest, hn::Abs(sum));
      StoreFloats(sum, temporary + block * entries + entry);
    }
  }
  gain = MaxOf(largest) / (kTableBias - 1);
  const Floats steps = Splat(gain > 1e-37F ? 1 / gain : 0);
  offset = -gain * kTableBias * static_cast<float>(blocks);
  auto* tables = reinterpret_cast<uint8_t*>(query);
  const hn::Rebind<uint8_t, hn::ScalableTag<float>> as_bytes;
  for (int64_t at = 0; at < blocks * entries; at += kLanes) {
    const Floats entry = hn::MulAdd(LoadFloats(temporary + at), steps, Splat(kTableBias));
    hn::StoreU(hn::DemoteTo(as_bytes, RoundToInts(entry)), as_bytes, tables + at);
  }
  std::fill(tables + blocks * entries, tables + QuerySet::TableBytes(codec), 0);
}

void ScanByTables(const Tile& tile, const QuerySet& queries, const ScoreBuffers& buffers,
                  const ScoreOutput& output) {
  (TableBits(tile.keys.codec->codec()) == 4 ? ScanTile<4> : ScanTile<5>)(tile, queries, buffers,
                                                                         output);
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
