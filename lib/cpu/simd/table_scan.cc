#include "cpu/simd/table_scan.h"

#include <algorithm>

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

constexpr int kTableBias = 128;
constexpr int64_t kLeastGroup =
    4;  // Blocks are padded to a multiple of this, with tables of zeros.

// Tokens are summed two vectors at a time, so that each load of a table serves twice.
constexpr int kVectors = kVectorBytes < kTileTokens ? 2 : 1;

constexpr int TableBits(const Codec& index) { return index.format.codewords <= 16 ? 4 : 5; }

// Summing bytes would need widening at every step. Instead the kernel keeps their sum modulo 256
// and a tree of their rounded averages, which stays within 256 of it; together they give the sum
// exactly.
template <int kBits, int kLevels>
HWY_INLINE void SumGroup(const int8_t* tables, const uint8_t* codes, Bytes (&average)[kVectors],
                         Bytes (&wrapped)[kVectors]) {
  if constexpr (kLevels == 0) {
    ByteTable<kBits> table;
    table.Load(tables);
    for (int v = 0; v < kVectors; ++v) {
      average[v] = table[hn::LoadU(kU8, codes + v * kVectorBytes)];
      wrapped[v] = hn::Add(wrapped[v], average[v]);
      Pin(wrapped[v]);
    }
  } else {
    constexpr int64_t kHalf = 1 << (kLevels - 1);
    Bytes second[kVectors];
    SumGroup<kBits, kLevels - 1>(tables, codes, average, wrapped);
    SumGroup<kBits, kLevels - 1>(tables + (kHalf << kBits), codes + kHalf * kTileTokens, second,
                                 wrapped);
    for (int v = 0; v < kVectors; ++v) {
      average[v] = hn::AverageRound(average[v], second[v]);
      Pin(average[v]);
    }
  }
}

// Adds groups of 2^kLevels blocks while they fit. `sums` are words, in the order that interleaving
// leaves.
template <int kBits, int kLevels>
HWY_INLINE void AddGroups(const int8_t* tables, const uint8_t* codes, int64_t& block,
                          int64_t blocks, Words (&sums)[2 * kVectors]) {
  constexpr int kGroup = 1 << kLevels;
  const Bytes group_minus_one = AsBytes(hn::Set(kU16, 0xFF00 + kGroup));
  for (; block + kGroup <= blocks; block += kGroup) {
    Bytes average[kVectors];
    Bytes wrapped[kVectors];
    for (Bytes& sum : wrapped) sum = hn::Zero(kU8);
    SumGroup<kBits, kLevels>(tables + (block << kBits), codes + block * kTileTokens, average,
                             wrapped);
    for (int64_t v = 0; v < kVectors; ++v) {
      const Bytes excess = hn::Sub(hn::ShiftLeft<kLevels>(average[v]), wrapped[v]);
      sums[2 * v] = hn::Add(
          sums[2 * v], DotBytePairs(hn::InterleaveLower(kU8, average[v], excess), group_minus_one));
      sums[2 * v + 1] =
          hn::Add(sums[2 * v + 1],
                  DotBytePairs(hn::InterleaveUpper(kU8, average[v], excess), group_minus_one));
    }
  }
}

template <int kBits>
void SumTablesOf(int64_t blocks, const uint8_t* staged, const QuerySet& queries, float* products) {
  for (int64_t row = 0; row < queries.rows; ++row) {
    const auto* tables =
        reinterpret_cast<const int8_t*>(queries.coded + row * queries.coded_stride);
    for (int64_t token = 0; token < kTileTokens; token += kVectors * kVectorBytes) {
      Words sums[2 * kVectors];
      for (Words& sum : sums) sum = hn::Zero(kI16);
      int64_t block = 0;
      AddGroups<kBits, 5>(tables, staged + token, block, blocks, sums);
      AddGroups<kBits, 4>(tables, staged + token, block, blocks, sums);
      AddGroups<kBits, 2>(tables, staged + token, block, blocks, sums);
      const Floats gain = Splat(queries.gains[row]);
      const Floats offset = Splat(queries.offsets[row]);
      KVS_UNROLL
      for (int64_t v = 0; v < int64_t{4} * kVectors; ++v, products += kLanes) {
        const Words zero = hn::Zero(kI16);
        const Words lanes = v % 2 == 0 ? hn::InterleaveLower(kI16, sums[v / 2], zero)
                                       : hn::InterleaveUpper(kI16, sums[v / 2], zero);
        StoreFloats(hn::MulAdd(hn::ConvertTo(kF32, AsInts(lanes)), gain, offset), products);
      }
    }
  }
}

}  // namespace

void BuildTables(const CpuCodec& index, float* query, float* temporary, float& gain,
                 float& offset) {
  const Codec& codec = index.codec();
  const int64_t k = codec.format.block_size;
  const int64_t blocks = codec.blocks();
  const int64_t entries = 1 << TableBits(codec);
  Floats largest = Splat(1e-30F);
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
  offset = -gain * kTableBias * static_cast<float>(blocks);
  auto* tables = reinterpret_cast<uint8_t*>(query);
  const hn::Rebind<uint8_t, hn::ScalableTag<float>> as_bytes;
  for (int64_t at = 0; at < blocks * entries; at += kLanes) {
    const Floats entry = hn::MulAdd(LoadFloats(temporary + at), Splat(1 / gain), Splat(kTableBias));
    hn::StoreU(hn::DemoteTo(as_bytes, hn::NearestInt(entry)), as_bytes, tables + at);
  }
  std::fill(tables + blocks * entries, tables + QuerySet::TableBytes(codec), 0);
}

void StageTableCodes(const TileSide& index, uint8_t* staged) {
  const int bits = index.codec->codec().format.code_bits();
  const int64_t blocks = index.codec->codec().blocks();
  const uint8_t* const bytes = index.rows;
  const uintptr_t ahead = index.Ahead(bytes);
  const auto deal = DealOverBlocks();
  const auto load = [&](int64_t at) HWY_ATTR {
    const Ints lanes = AsInts(hn::LoadU(kU8, bytes + at));
    return hn::BitCast(kU16, kBlocks > 1 ? hn::TableLookupLanes(lanes, deal) : lanes);
  };
  const Bytes mask = hn::Set(kU8, static_cast<uint8_t>((1 << bits) - 1));
  int64_t block = 0;
  for (; bits == 4 && block + 2 <= blocks; block += 2) {
    const int64_t row = block / 2 * kTileTokens;
    Prefetch(ahead + row);
    for (int64_t token = 0; token < kTileTokens; token += kVectorBytes) {
      const auto pair = load(row + token);
      hn::StoreU(hn::And(AsBytes(pair), mask), kU8, staged + 2 * row + token);
      hn::StoreU(hn::And(AsBytes(hn::ShiftRight<4>(pair)), mask), kU8,
                 staged + 2 * row + kTileTokens + token);
    }
  }
  for (; block < blocks; ++block) {
    const int64_t row = block * bits / 8 * kTileTokens;
    const int shift = static_cast<int>(block * bits % 8);
    Prefetch(ahead + row);
    for (int64_t token = 0; token < kTileTokens; token += kVectorBytes) {
      Bytes codes = AsBytes(hn::ShiftRightSame(load(row + token), shift));
      if (shift + bits > 8) {
        const Bytes rest = AsBytes(hn::ShiftLeftSame(load(row + kTileTokens + token), 8 - shift));
        codes = hn::IfVecThenElse(hn::Set(kU8, static_cast<uint8_t>(0xFF >> shift)), codes, rest);
      }
      hn::StoreU(hn::And(codes, mask), kU8, staged + block * kTileTokens + token);
    }
  }
  if (blocks % kLeastGroup != 0)
    std::fill(staged + blocks * kTileTokens, staged + RoundUp(blocks, kLeastGroup) * kTileTokens,
              0);
}

void SumTables(const CpuCodec& index, const uint8_t* staged, const QuerySet& queries,
               float* products) {
  const int64_t blocks = RoundUp(index.codec().blocks(), kLeastGroup);
  if (TableBits(index.codec()) == 4) return SumTablesOf<4>(blocks, staged, queries, products);
  SumTablesOf<5>(blocks, staged, queries, products);
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
