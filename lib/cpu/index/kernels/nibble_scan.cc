// The fast path of table_scan.cc for 4-bit codes, where a sparse step spends most of its time. The
// scores are identical, but it takes whole runs of sealed pages, and keeps their codes in registers
// for four query rows at a time.
#include <algorithm>

#include "cpu/attention/kernels/scorer.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

constexpr int64_t kNibbleEntries = 16;
constexpr int64_t kQuadTableBytes = 4 * kNibbleEntries;
constexpr int64_t kQuadCodeBytes = int64_t{2} * kTileTokens;

// Tokens are summed two vectors at a time, so that each load of a table serves twice.
constexpr int kNibbleVectors = kVectorBytes < kTileTokens ? 2 : 1;

int64_t QuadsOf(const Codec& index) { return CeilDiv(index.blocks(), 4); }

// Partial sums of four blocks' table entries, as in table_scan.cc: [4 rows, 64 tokens] of rounded
// averages, then, from this offset, the same of sums modulo 256.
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

// Interleaving bytes leaves each block's first 8 tokens in one vector of words, and its last 8 in
// another. With two blocks, widening puts them in order at no cost; with four, they are
// deinterleaved first.
HWY_INLINE Bytes BeforeInterleaving(Bytes bytes) {
  return kBlocks == 2 ? bytes : Deinterleaved(bytes);
}

HWY_INLINE Ints WidenQuarter(const Words (&halves)[2], int quarter) {
  if constexpr (kBlocks == 2) {
    const Words words = halves[quarter % 2];
    const hn::Half<hn::ScalableTag<uint16_t>> half;
    return hn::PromoteTo(kI32, quarter < 2 ? hn::LowerHalf(hn::BitCast(kU16, words))
                                           : hn::UpperHalf(half, hn::BitCast(kU16, words)));
  }
  const Words words = halves[quarter / 2];
  return AsInts(quarter % 2 == 0 ? hn::InterleaveLower(kI16, words, hn::Zero(kI16))
                                 : hn::InterleaveUpper(kI16, words, hn::Zero(kI16)));
}

// Turns one row's sums into its 64 scores.
HWY_INLINE void FinishNibbleRow(const uint8_t* sums, int64_t quads, float gain, float offset,
                                const float* scales, float mean_score, float* scores) {
  constexpr int64_t kTokenVectors = kTileTokens / kVectorBytes;
  const Bytes sixteen_and_minus_one = AsBytes(hn::Set(kU16, 0xFF10));
  Words totals[kTokenVectors][2];
  KVS_UNROLL
  for (auto& halves : totals) halves[0] = halves[1] = hn::Zero(kI16);
  for (const uint8_t* at = sums; at < sums + quads * kQuadSumBytes; at += 4 * kQuadSumBytes) {
    KVS_UNROLL
    for (int64_t v = 0; v < kTokenVectors; ++v) {
      const auto join = [&](int64_t part, auto with) HWY_ATTR {
        const auto load = [&](int64_t quad) HWY_ATTR {
          return hn::Load(kU8, at + quad * kQuadSumBytes + part + v * kVectorBytes);
        };
        return with(with(load(0), load(1)), with(load(2), load(3)));
      };
      const Bytes average =
          join(0, [](Bytes a, Bytes b) HWY_ATTR { return hn::AverageRound(a, b); });
      const Bytes excess =
          BeforeInterleaving(hn::Sub(hn::ShiftLeft<4>(average), join(kWrappedSums, Adding())));
      const Bytes mean = BeforeInterleaving(average);
      totals[v][0] = hn::Add(totals[v][0], DotBytePairs(hn::InterleaveLower(kU8, mean, excess),
                                                        sixteen_and_minus_one));
      totals[v][1] = hn::Add(totals[v][1], DotBytePairs(hn::InterleaveUpper(kU8, mean, excess),
                                                        sixteen_and_minus_one));
    }
  }
  scores = PinnedPointer(scores);
  KVS_UNROLL
  for (int64_t v = 0; v < 4 * kTokenVectors; ++v) {
    const Floats product = hn::MulAdd(hn::ConvertTo(kF32, WidenQuarter(totals[v / 4], v % 4)),
                                      Splat(gain), Splat(offset));
    StoreFloats(hn::MulAdd(product, LoadFloats(scales + v * kLanes), Splat(mean_score)),
                scores + v * kLanes);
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
    // A prefetch that misses the TLB may be dropped, so touch a later page to warm the TLB.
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
      WithConstant<4>(rows, [&](auto count) HWY_ATTR {
        SumQuads<count>(block + layout.rows,
                        static_cast<intptr_t>(ahead - reinterpret_cast<uintptr_t>(block)), quads,
                        queries.coded + first * queries.coded_stride, queries.coded_stride, sums);
      });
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
