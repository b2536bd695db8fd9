// The indexer in f32, for every format and size. A thread scores one entry.
#include "gpu/deepseek/kernels/indexer_rows.h"

namespace kvs::gpu {
namespace {

KVS_DEVICE float* FloatHeadTile(const IndexerRun& run, int row, int tile) {
  const int64_t bytes = HeadTileBytes(Type::kF32, run.entries.codec.dim);
  return reinterpret_cast<float*>(run.heads + (int64_t{row} * run.head_tiles + tile) * bytes);
}

// FibQuant is scored where it is stored, so its queries are rotated.
struct FloatHeadsKernel : KernelOf<IndexerHeadsParams, IndexerHeadsParams::kThreads> {
  static KVS_DEVICE void Run(const Params& params) {
    if (SkipsRow(params)) return;
    DescribeScoredRow(params);
    if (WarpIndex() >= Params::kRotators) return;
    const CodecView& codec = params.run.entries.codec;
    const int64_t row = params.run.first_row + BlockX();
    float* values = Shared<float>(8 * codec.dim * WarpIndex());
    float* tile = FloatHeadTile(params.run, BlockX(), BlockY());
    ValueFilter filter;
    KVS_NO_UNROLL
    for (int place = WarpIndex(); place < kIndexerHeads; place += Params::kRotators) {
      const int head = BlockY() * kIndexerHeads + place;
      const bool real = head < params.queries.shape[1];
      KVS_NO_UNROLL
      for (int i = LaneIndex(); i < codec.dim; i += kLanes)
        values[i] =
            real ? filter(ReadFloat(params.queries.type, params.queries.At(row, head), i)) : 0;
      if (real && codec.fib()) RotateVector(codec, values, values + codec.dim);
      KVS_NO_UNROLL
      for (int i = LaneIndex(); i < codec.dim; i += kLanes)
        tile[i * kIndexerHeads + place] = values[i];
      if (LaneIndex() != 0) continue;
      tile[codec.dim * kIndexerHeads + place] =
          real ? filter(ReadFloat(params.weights.type, params.weights.At(row, head))) / 2 : 0;
    }
    filter.ReportTo(params.run.faults);
  }
};

struct FloatScoresKernel : KernelOf<IndexerScoresParams, kIndexerEntries> {
  struct alignas(16) OfHeads {
    float values[kIndexerHeads];
  };

  static KVS_DEVICE float Score(const IndexerRun& run, int row, StoredRow stored) {
    const CodecView& codec = run.entries.codec;
    const float scale = RowScale(codec, stored);
    float score = 0;
    for (int tile = 0; tile < run.head_tiles; ++tile) {
      const auto* channels = reinterpret_cast<const OfHeads*>(FloatHeadTile(run, row, tile));
      float dots[kIndexerHeads] = {};
      ForEachElement(codec, stored, 0, codec.dim, [&](int i, float value) {
        const OfHeads queries = channels[i];
        KVS_UNROLL
        for (int head = 0; head < kIndexerHeads; ++head)
          dots[head] = fmaf(queries.values[head], value, dots[head]);
      });
      const OfHeads weights = channels[codec.dim];
      KVS_UNROLL
      for (int head = 0; head < kIndexerHeads; ++head)
        score = fmaf(weights.values[head], DoubledRelu(dots[head] * scale), score);
    }
    return score;
  }

  static KVS_DEVICE void Run(const Params& params) {
    const IndexerRun& run = params.run;
    const int row = BlockY();
    ZeroDeadColumns(run, row);
    const ScoredRow scored = run.scored[row];
    for (int64_t entry = int64_t{BlockX()} * kThreads + ThreadIndex(); entry < scored.live;
         entry += int64_t{GridX()} * kThreads) {
      const StoredRow stored = LocateEntry(run.entries, scored.request, entry);
      const bool found = stored.codes != nullptr;
      WriteEntryScore(run, row, scored, entry, found, found ? Score(run, row, stored) : 0);
    }
  }
};

const KernelList<FloatHeadsKernel, FloatScoresKernel> kGeneralIndexerKernels;

}  // namespace
}  // namespace kvs::gpu
