// The indexer's scores. Heads lie across the lanes and an entry's values are broadcast, so entries
// need no transposing, and the products go through ReLU and the weights without leaving registers.
#include <algorithm>
#include <utility>

#include "cpu/deepseek/kernels/entry_products.h"
#include "cpu/deepseek/kernels/entry_staging.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {
namespace {

// A register tile is kEntriesAtOnce by kHeadVectors sums.
constexpr int kEntriesAtOnce = 4;
constexpr int kHeadVectors = kHas32Registers ? 4 : 2;

// A policy starts a sum, adds one step's products to it, and gives its positive part.

struct IndexInFloats {
  static HWY_INLINE Floats Start(const int32_t*) { return hn::Zero(kF32); }
  static HWY_INLINE Floats Add(Floats sum, Floats entry, Floats heads) {
    return hn::MulAdd(entry, heads, sum);
  }
  // NaN stays NaN.
  static HWY_INLINE Floats Relu(Floats sum) {
    return hn::IfThenZeroElse(hn::Lt(sum, hn::Zero(kF32)), sum);
  }
};

struct IndexInWords : AddingWordProducts {
  static HWY_INLINE Ints Start(const int32_t*) { return hn::Zero(kI32); }
  static HWY_INLINE Floats Relu(Ints sum) {
    return hn::ConvertTo(kF32, hn::Max(sum, hn::Zero(kI32)));
  }
};

struct IndexInBytes {
  static HWY_INLINE Ints Start(const int32_t* starts) { return hn::LoadU(kI32, starts); }
  static HWY_INLINE Ints Add(Ints sum, Floats entry, Floats heads) {
    if constexpr (KVS_HAS_BYTE_DOT) return DotBytes(sum, AsBytes(entry), AsBytes(heads));
    return AsInts(hn::Add(AsWords(sum), DotBytePairs(AsBytes(entry), AsBytes(heads))));
  }
  static HWY_INLINE Floats Relu(Ints sum) {
    return IndexInWords::Relu(KVS_HAS_BYTE_DOT ? sum : AddWordPairs(hn::Zero(kI32), AsWords(sum)));
  }
};

// A tile of entries in one of the three forms.
struct StagedEntries {
  const float* rows;
  int64_t stride;
  int64_t steps;
  HWY_ALIGN float units[kIndexerTile];
};

// The entries to prefetch, one for each that is scored.
struct EntriesAhead {
  std::span<const EntryRef> entries;
  int64_t code_bytes = 0;
};

// Adds the weighted products of kVectors vectors of heads, from `head` on, to `totals`.
template <class Policy, int kVectors>
HWY_INLINE void AddHeads(const HeadPanels& panels, int64_t head, const float* entries,
                         int64_t stride, int64_t steps, float* totals) {
  decltype(Policy::Start(nullptr)) sums[kEntriesAtOnce][kVectors];
  KVS_UNROLL
  for (int v = 0; v < kVectors; ++v) {
    for (auto& row : sums) row[v] = Policy::Start(panels.starts + head + v * kLanes);
  }
  AddBroadcastProducts<Policy>(entries, stride, panels.elements + head * steps, steps, sums);
  KVS_UNROLL
  for (int e = 0; e < kEntriesAtOnce; ++e) {
    Floats total = LoadFloats(totals + e * kLanes);
    for (int v = 0; v < kVectors; ++v) {
      total =
          hn::MulAdd(Policy::Relu(sums[e][v]), LoadFloats(panels.gains + head + v * kLanes), total);
    }
    StoreFloats(total, totals + e * kLanes);
  }
}

// A panel of heads stays in the first-level cache while every entry passes over it.
template <class Policy, int kVectors>
HWY_NOINLINE void AddPanel(const HeadPanels panels, int64_t head, const StagedEntries& staged,
                           int64_t count, EntriesAhead ahead, float* totals) {
  const int64_t stride = staged.stride;
  const int64_t steps = staged.steps;
  for (int64_t first = 0; first < count; first += kEntriesAtOnce) {
    if (const int64_t at = first / kEntriesAtOnce; at < std::ssize(ahead.entries)) {
      Prefetch(reinterpret_cast<uintptr_t>(ahead.entries[at].codes), ahead.code_bytes);
      Prefetch(reinterpret_cast<uintptr_t>(ahead.entries[at].scales));
    }
    AddHeads<Policy, kVectors>(panels, head, staged.rows + first * stride, stride, steps,
                               totals + first * kLanes);
  }
}

template <class Policy>
void ScoreStaged(const HeadPanels& panels, int64_t heads, const StagedEntries& staged,
                 int64_t count, EntriesAhead& ahead, float* scores) {
  HWY_ALIGN float totals[kIndexerTile * kLanes] = {};
  for (int64_t head = 0; head < heads;) {
    const bool whole = head + (kHeadVectors - 1) * kLanes < heads;
    whole ? AddPanel<Policy, kHeadVectors>(panels, head, staged, count, ahead, totals)
          : AddPanel<Policy, 1>(panels, head, staged, count, ahead, totals);
    head += (whole ? kHeadVectors : 1) * kLanes;
    ahead.entries = ahead.entries.subspan(
        std::min<int64_t>(CeilDiv(count, kEntriesAtOnce), std::ssize(ahead.entries)));
  }
  for (int64_t first = 0; first < count; first += 4) {
    Floats four[4];
    for (int i = 0; i < 4; ++i) four[i] = LoadFloats(totals + (first + i) * kLanes);
    hn::StoreU(hn::Mul(JoinEach<Adding>(four), hn::LoadU(kQuad, staged.units + first)), kQuad,
               scores + first);
  }
}

}  // namespace

void ScoreEntries(const IndexerShape& shape, std::span<const EntryRef> entries,
                  std::span<const IndexerRow> rows, const IndexerBuffers& buffers) {
  [[maybe_unused]] const ScopedFlushToZero flush;
  const int64_t dim = shape.padded_dim;
  StagedEntries wide = shape.floats ? StagedEntries{buffers.floats, buffers.stride, dim, {}}
                                    : StagedEntries{buffers.words, dim / 2, dim / 2, {}};
  StagedEntries bytes{buffers.bytes, dim / 4, dim / 4, {}};
  const auto tile_from = [&](int64_t first) {
    first = std::min<int64_t>(first, std::ssize(entries));
    return entries.subspan(first, std::min(kIndexerTile, std::ssize(entries) - first));
  };
  for (int64_t first = 0; first < std::ssize(entries); first += kIndexerTile) {
    const std::span<const EntryRef> tile = tile_from(first);
    EntriesAhead ahead{tile_from(first + kIndexerTile), shape.codec.codec().row_bytes()};
    int largest_byte = 0;
    bool wide_staged = false;
    for (const IndexerRow& row : rows) {
      const int64_t count = std::min<int64_t>(row.count - first, std::ssize(tile));
      if (count <= 0) continue;
      const IndexerQuery& query = row.query;
      if (query.largest_byte > 0 && largest_byte == 0)
        largest_byte = StageEntryBytes(shape, tile, buffers, bytes.units);
      float* scores = row.scores + first;
      if (query.largest_byte > 0 && largest_byte <= query.largest_byte) {
        ScoreStaged<IndexInBytes>(query.bytes, shape.heads, bytes, count, ahead, scores);
        continue;
      }
      const bool stages = !std::exchange(wide_staged, true);
      if (shape.floats) {
        if (stages) StageEntryFloats(shape, tile, buffers, wide.units);
        ScoreStaged<IndexInFloats>(query.wide, shape.heads, wide, count, ahead, scores);
        continue;
      }
      if (stages) {
        StageEntryWords(shape.codec, tile, {buffers.floats, buffers.stride, 4},
                        {buffers.words, wide.stride, dim, wide.units});
      }
      ScoreStaged<IndexInWords>(query.wide, shape.heads, wide, count, ahead, scores);
    }
    // With few heads, the products were too short to prefetch them all.
    for (const EntryRef entry : ahead.entries)
      Prefetch(reinterpret_cast<uintptr_t>(entry.codes), ahead.code_bytes);
  }
}

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
