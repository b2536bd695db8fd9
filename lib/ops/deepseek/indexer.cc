#include "ops/deepseek/entries.h"

#include "backend/backend.h"

namespace kvs {
namespace {

Status CheckIndexerQueries(const IndexerArgs& args) {
  const Tensor& queries = args.queries;
  KVS_TRY(CheckFloats(queries, {kAnySize, kAnySize, args.entries.dim()}, "[rows, heads, dim]"));
  KVS_TRY(CheckRange("the number of heads in queries", queries.shape[1], 1, kMaxQueryHeads));
  return CheckFloats(args.weights, {queries.shape[0], queries.shape[1]}, "[rows, heads]");
}

Status CheckIndexerOutputs(const IndexerArgs& args, bool selects) {
  const int64_t rows = args.queries.shape[0];
  if (selects) {
    KVS_TRY(CheckIndices(args.indices, {rows, kAnySize}, "[rows, k]"));
    if (!args.scores.given()) return OkStatus();
    return CheckTyped(args.scores, Type::kF32, {rows, args.indices.width()}, "[rows, k]");
  }
  KVS_TRY(CheckFloats(args.scores, {rows, kAnySize}, "[rows, columns]"));
  if (args.scores.width() % 2 == 0) return OkStatus();
  return Invalid(
      "scores has %d columns; the number of candidates must be even: one half for the entries "
      "before base, and one for those from base on",
      args.scores.width());
}

Status CheckIndexerLimits(const IndexerArgs& args, bool selects) {
  KVS_TRY(CheckIndices(args.cutoff, {args.queries.shape[0]}, "[rows]"));
  return selects ? OkStatus() : CheckIndices(args.base, {args.entries.requests()}, "[requests]");
}

Status FinishIndexer(Backend& backend, const IndexerArgs& args, OwnedRows rows, Stream stream) {
  // Only a caller's pages can overlap the outputs.
  const EntryPages pages = args.entries.table.given() ? args.entries : EntryPages();
  KVS_TRY(CheckOutputs({&args.indices, &args.scores},
                       {&args.queries, &args.weights, &args.row_offsets, &args.base, &args.cutoff,
                        &pages.codes, &pages.scales, &pages.table}));
  KVS_TRY(CheckRowsBeforeCoding(backend, args.queries, rows, kMaxEncodable, stream));
  KVS_TRY(CheckRowsBeforeCoding(backend, args.weights, rows, kMaxEncodable, stream));
  return backend.ScoreEntries(args, stream);
}

}  // namespace

Status RunIndexer(Backend& backend, IndexerArgs args, bool selects, Stream stream) {
  CallMemory memory(backend);
  KVS_TRY(CompleteEntryPages(memory, args.entries));
  KVS_TRY(CheckRowOffsets(args.row_offsets, args.entries.requests()));
  KVS_TRY(CheckIndexerQueries(args));
  KVS_TRY(CheckIndexerLimits(args, selects));
  KVS_TRY(CheckIndexerOutputs(args, selects));
  return FinishIndexer(backend, args, std::nullopt, stream);
}

Status RunIndexer(Batch batch, const int64_t* offsets, int64_t layer, IndexerArgs args,
                  bool selects, Stream stream) {
  const Cache& cache = batch[0]->cache();
  CallMemory memory(cache.backend());
  KVS_ASSIGN(const int stored, WholeEntryLayer(cache, "layer", layer));
  args.entries = CachedEntries(memory, batch, stored);
  KVS_TRY(CheckIndexerQueries(args));
  KVS_ASSIGN(const RowRanges rows, SplitRows("offsets", offsets, std::ssize(batch), args.queries));
  KVS_ASSIGN(args.row_offsets, memory.Offsets(rows));
  const bool needs_base = !selects && !args.base.given();
  if (needs_base || !args.cutoff.given()) {
    const int64_t ratio = cache.stored_layers()[stored].ratio;
    KVS_ASSIGN(std::vector<int64_t> first, FirstPositions(batch, stored, rows));
    if (!args.cutoff.given()) {
      KVS_ASSIGN(args.cutoff, memory.Integers("cutoff", CountsByRow(first, rows, 1, ratio)));
    }
    if (needs_base) {
      for (int64_t& position : first) position /= ratio;
      KVS_ASSIGN(args.base, memory.Integers("base", first));
    }
  }
  KVS_TRY(CheckIndexerLimits(args, selects));
  KVS_TRY(CheckIndexerOutputs(args, selects));
  return FinishIndexer(cache.backend(), args, rows, stream);
}

Status RunIndexer(Step& step, int64_t layer, IndexerArgs args, bool selects, Stream stream) {
  KVS_ASSIGN(const int stored, WholeEntryLayer(step.cache(), "layer", layer));
  const EntryTables& tables = step.entry_tables();
  const int64_t ratio = step.cache().stored_layers()[stored].ratio;
  args.entries = tables.Pages(stored);
  KVS_TRY(CheckIndexerQueries(args));
  KVS_TRY(CheckIndexerOutputs(args, selects));
  if (args.cutoff.given()) KVS_TRY(CheckIndices(args.cutoff, {args.queries.shape[0]}, "[rows]"));
  if (args.base.given()) KVS_TRY(CheckIndices(args.base, {tables.max_batch()}, "[max_batch]"));
  if (!args.cutoff.given()) args.cutoff = tables.Cutoffs(ratio);
  if (!args.base.given()) args.base = tables.Bases(ratio);
  KVS_ASSIGN(args.step, step.AdmitEntryRows(args.queries, stream));
  KVS_TRY(step.CheckAppended(layer, stream));
  return FinishIndexer(step.backend(), args, step.rows(), stream);
}

}  // namespace kvs
