#include "gpu/deepseek/entries.h"

#include <algorithm>

#include "gpu/deepseek/entry_source.h"
#include "gpu/deepseek/indexer_params.h"
#include "gpu/index/top_k.h"

namespace kvs::gpu {
namespace {

// The most scratch for a run of rows' heads and scores, unless a single row needs more.
constexpr int64_t kIndexerRunBytes = int64_t{128} << 20;
constexpr int64_t kMostIndexerRunRows = 32768;
constexpr int64_t kMostIndexerGroupRows = 16;

Type IndexerOperands(const Gpu& gpu, const IndexerArgs& args, const EntrySource& entries) {
  const Type operands = TiledOperandsOf(entries);
  const bool tiled = gpu.Enabled(kIndexerKernels) && !args.f32_products &&
                     entries.codec.dim <= kTiledIndexerDim && entries.codec.dim % kFp4Group == 0 &&
                     VectorAlignment(args.queries) >= 4 &&
                     gpu.CanLaunch<IndexerScoresParams>(static_cast<uint32_t>(operands));
  return tiled ? operands : Type::kF32;
}

Tensor RowsFrom(Tensor matrix, int64_t first, int64_t count) {
  if (!matrix.given()) return matrix;
  if (matrix.data != nullptr) matrix.data = matrix.At(first);
  matrix.shape[0] = count;
  return matrix;
}

// A group of rows unpacks each entry once, which pays if they are of one request. The page table's
// width only bounds the entries, so a limited number of blocks stride over them.
Status LaunchIndexerScores(Queue& queue, const IndexerRun& run, Type operands, int64_t columns,
                           int64_t rows_a_request) {
  const int64_t processors = queue.gpu().info().processors;
  const int64_t spans = std::max<int64_t>(CeilDiv(columns, kIndexerEntries), 1);
  const int64_t shared = std::min(rows_a_request, spans * run.rows / (4 * processors));
  const int64_t group =
      operands == Type::kF32 ? 1 : std::clamp<int64_t>(shared, 1, kMostIndexerGroupRows);
  const int64_t groups = CeilDiv(run.rows, group);
  const int64_t blocks = std::min(spans, std::max<int64_t>(32 * processors / groups, 8));
  return queue.Launch(IndexerScoresParams{run, static_cast<int>(group)}, {blocks, groups},
                      static_cast<uint32_t>(operands));
}

}  // namespace

Status ScoreEntries(Queue& queue, const IndexerArgs& args) {
  const Tensor& result = args.selects() ? args.indices : args.scores;
  if (args.queries.shape[0] == 0 || result.elements() == 0) return OkStatus();
  IndexerHeadsParams params{
      {},
      RaggedRowsOf(args.step, args.row_offsets, args.entries.requests(), args.queries.shape[0]),
      args.queries,
      args.weights,
      args.cutoff,
      args.base,
      VectorAlignment(args.queries)};
  IndexerRun& run = params.run;
  KVS_ASSIGN(run.entries, EntrySourceOf(queue, args.entries));
  run.head_tiles = static_cast<int>(CeilDiv(args.queries.shape[1], kIndexerHeads));
  run.selects = args.selects();
  run.faults = queue.faults();

  const Type operands = IndexerOperands(queue.gpu(), args, run.entries);
  const int dim = args.entries.dim();
  const int64_t rows = params.ragged.rows;
  const int64_t columns =
      run.selects ? std::max<int64_t>(MostEntries(args.entries), 1) : args.scores.width();
  const int64_t head_bytes = run.head_tiles * HeadTileBytes(operands, dim);
  const int64_t score_bytes = run.selects ? RoundUp(4 * columns, 16) : 0;
  const int64_t fitting =
      std::clamp<int64_t>(kIndexerRunBytes / (head_bytes + score_bytes), 1, kMostIndexerRunRows);
  const int64_t run_rows = CeilDiv(rows, CeilDiv(rows, fitting));
  KVS_ASSIGN(uint8_t * scratch,
             queue.Scratch<uint8_t>(run_rows * (head_bytes + score_bytes + sizeof(ScoredRow))));
  run.heads = scratch;
  uint8_t* live_scores = scratch + run_rows * head_bytes;
  run.scored = reinterpret_cast<ScoredRow*>(live_scores + run_rows * score_bytes);

  for (; run.first_row < rows; run.first_row += run_rows) {
    run.rows = static_cast<int>(std::min(run_rows, rows - run.first_row));
    const Tensor scores = RowsFrom(args.scores, run.first_row, run.rows);
    run.scores = run.selects ? Tensor{"scores", live_scores,         Type::kF32,
                                      2,        {run.rows, columns}, {score_bytes, 4}}
                             : scores;
    KVS_TRY(queue.Launch(params, {run.rows, run.head_tiles}, static_cast<uint32_t>(operands),
                         operands == Type::kF32 ? IndexerHeadsParams::kRotators * 8 * dim : 0));
    KVS_TRY(LaunchIndexerScores(queue, run, operands, columns,
                                rows / std::max<int64_t>(params.ragged.requests, 1)));
    if (!run.selects) continue;
    static_assert(offsetof(ScoredRow, live) == 0);
    const Tensor live{"cutoff",   reinterpret_cast<uint8_t*>(run.scored),
                      Type::kI32, 1,
                      {run.rows}, {sizeof(ScoredRow)}};
    Queue selection(queue.gpu(), queue.stream());  // Its scratch is free again for the next run.
    KVS_TRY(TopK(selection,
                 {run.scores, live, RowsFrom(args.indices, run.first_row, run.rows), scores}));
  }
  return OkStatus();
}

}  // namespace kvs::gpu
