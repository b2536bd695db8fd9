// The scan of a sparse step over 4-bit codes, which is most of its time. It gives the very scores
// of table_scan.cc, but takes whole runs of sealed pages, and keeps their codes in registers for
// four rows at a time.
#include <algorithm>

#include "cpu/simd/scorer.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

constexpr int64_t kNibbleEntries = 16;
constexpr int64_t kQuadTableBytes = 4 * kNibbleEntries;
constexpr int64_t kQuadCodeBytes = int64_t{2} * kTileTokens;

// Tokens are summed two vectors at a time, so that each load of a table serves twice.
constexpr int kNibbleVectors = kVectorBytes < kTileTokens ? 2 : 1;

int64_t QuadsOf(const Codec& index) { return CeilDiv(index.blocks(), 4); }

// What is known of each quad of blocks: [4 rows, 64 tokens] of its entries' rounded averages, then
// of their sums modulo 256.
constexpr int64_t kWrappedSums = int64_t{4} * kTileTokens;
constexpr int64_t kQuadSumBytes = 2 * kWrappedSums;

template <int kRows>
HWY_NOINLINE void SumQuads(const uint8_t* codes, intptr_t ahead, int64_t quads,
                           const float* first_tables, int64_t table_stride, uint8_t* sums) {
  const Bytes nibble = hn::Set(kU8, 0xF);
  const auto* tables = reinterpret_cast<const uint8_t*>(first_tables);
  for (; quads > 0; --quads) {
    Prefetch(reinterpret_cast<uintptr_t>(codes) + ahead, kQuadCodeBytes);
    for (int64_t token = 0; token < kTileTokens; token += kNibbleVectors * kVectorBytes) {
      Bytes indices[kNibbleVectors][4];
      for (int64_t v = 0; v < kNibbleVectors; ++v) {
        for (int64_t pair = 0; pair < 2; ++pair) {
          const Bytes both =
              Pinned(hn::LoadU(kU8, codes + pair * kTileTokens + token + v * kVectorBytes));
          indices[v][2 * pair] = hn::And(both, nibble);
          indices[v][2 * pair + 1] =
              hn::And(AsBytes(hn::ShiftRight<4>(hn::BitCast(kU16, both))), nibble);
        }
      }
      KVS_UNROLL
      for (int64_t r = 0; r < kRows; ++r) {
        Bytes table[4];
        for (int64_t block = 0; block < 4; ++block)
          table[block] =
              hn::LoadDup128(kU8, tables + r * table_stride * 4 + block * kNibbleEntries);
        KVS_UNROLL
        for (int64_t v = 0; v < kNibbleVectors; ++v) {
          Bytes averages[2];
          Bytes wrapped[2];
          for (int64_t pair = 0; pair < 2; ++pair) {
            const Bytes even = hn::TableLookupBytes(table[2 * pair], indices[v][2 * pair]);
            const Bytes odd = hn::TableLookupBytes(table[2 * pair + 1], indices[v][2 * pair + 1]);
            averages[pair] = Pinned(hn::AverageRound(even, odd));
            wrapped[pair] = Pinned(hn::Add(even, odd));
          }
          uint8_t* out = sums + r * kTileTokens + token + v * kVectorBytes;
          hn::Store(hn::AverageRound(averages[0], averages[1]), kU8, out);
          hn::Store(hn::Add(wrapped[0], wrapped[1]), kU8, out + kWrappedSums);
        }
      }
    }
    codes += kQuadCodeBytes;
    tables += kQuadTableBytes;
    sums += kQuadSumBytes;
  }
}

// Turns one row's sums into its 64 scores.
HWY_INLINE void FinishNibbleRow(const uint8_t* sums, int64_t quads, float gain, float offset,
                                const float* scales, float mean_score, float* scores) {
  const Bytes sixteen_and_minus_one = AsBytes(hn::Set(kU16, 0xFF10));
  const Bytes zero = hn::Zero(kU8);
  for (int64_t token = 0; token < kTileTokens; token += kNibbleVectors * kVectorBytes) {
    Words totals[2 * kNibbleVectors];
    for (Words& total : totals) total = AsWords(zero);
    for (const uint8_t* at = sums + token; at < sums + quads * kQuadSumBytes;
         at += 4 * kQuadSumBytes) {
      for (int64_t v = 0; v < kNibbleVectors; ++v) {
        const auto join = [&](int64_t part, auto with) HWY_ATTR {
          Bytes four[4];
          for (int64_t quad = 0; quad < 4; ++quad)
            four[quad] = hn::Load(kU8, at + quad * kQuadSumBytes + part + v * kVectorBytes);
          return with(with(four[0], four[1]), with(four[2], four[3]));
        };
        const Bytes average =
            join(0, [](Bytes a, Bytes b) HWY_ATTR { return hn::AverageRound(a, b); });
        const Bytes excess =
            Dealt(hn::Sub(hn::ShiftLeft<4>(average), join(kWrappedSums, Adding())));
        const Bytes mean = Dealt(average);
        totals[2 * v] = hn::Add(totals[2 * v], DotBytePairs(hn::InterleaveLower(kU8, mean, excess),
                                                            sixteen_and_minus_one));
        totals[2 * v + 1] =
            hn::Add(totals[2 * v + 1],
                    DotBytePairs(hn::InterleaveUpper(kU8, mean, excess), sixteen_and_minus_one));
      }
    }
    KVS_UNROLL
    for (int64_t v = 0; v < int64_t{4} * kNibbleVectors; ++v) {
      const Words total = v % 2 == 0 ? hn::InterleaveLower(kI16, totals[v / 2], AsWords(zero))
                                     : hn::InterleaveUpper(kI16, totals[v / 2], AsWords(zero));
      const Floats product =
          hn::MulAdd(hn::ConvertTo(kF32, AsInts(total)), Splat(gain), Splat(offset));
      StoreFloats(hn::MulAdd(product, LoadFloats(scales + token + v * kLanes), Splat(mean_score)),
                  scores + token + v * kLanes);
    }
  }
}

}  // namespace

void ScanNibbles(const IndexBlocks& index, const QuerySet& queries, const ScoreBuffers& buffers,
                 const ScoreOutput& output) {
  [[maybe_unused]] const ScopedFlushToZero flush;
  const SideLayout layout = index.layout;
  const int64_t quads = QuadsOf(index.codec);
  auto* const sums = reinterpret_cast<uint8_t*>(buffers.staged);
  std::fill(sums + quads * kQuadSumBytes, sums + RoundUp(quads, 4) * kQuadSumBytes, 0);
  for (int64_t page = 0; page < index.pages; ++page) {
    const uint8_t* block = index.blocks[page];
    // Prefetches are dropped while their page's address is being translated, so that is done first.
    const auto further = reinterpret_cast<uintptr_t>(index.blocks[page + IndexBlocks::kAhead]);
    Prefetch(further + layout.mean);
    Prefetch(further + layout.scales + kCacheLine);
    const auto ahead = reinterpret_cast<uintptr_t>(index.blocks[page + IndexBlocks::kAhead - 1]);
    HWY_ALIGN float scales[kTileTokens];
    KVS_UNROLL
    for (int64_t at = 0; at < kTileTokens; at += kLanes)
      StoreFloats(LoadAs<Type::kBf16>(kF32, block + layout.scales + at * kScaleBytes), scales + at);
    for (int64_t first = 0; first < queries.rows; first += 4) {
      const int64_t rows = std::min<int64_t>(4, queries.rows - first);
      Prefetch(ahead + layout.mean + kCacheLine, int64_t{2} * queries.dim - kCacheLine);
      float mean_scores[4];
      hn::StoreU(ScoreMean(queries, first, index.mean_type, block + layout.mean), kQuad,
                 mean_scores);
      constexpr decltype(&SumQuads<1>) kSumQuads[] = {SumQuads<1>, SumQuads<2>, SumQuads<3>,
                                                      SumQuads<4>};
      kSumQuads[rows - 1](block + layout.rows,
                          static_cast<intptr_t>(ahead - reinterpret_cast<uintptr_t>(block)), quads,
                          queries.coded + first * queries.coded_stride, queries.coded_stride, sums);
      Prefetch(ahead + layout.scales);
      for (int64_t row = first; row < first + rows; ++row) {
        output.mean_scores[page * queries.rows + row] = mean_scores[row - first];
        FinishNibbleRow(sums + (row - first) * kTileTokens, quads, queries.gains[row],
                        queries.offsets[row], scales, mean_scores[row - first],
                        output.rows[row] + page * kTileTokens);
      }
    }
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
