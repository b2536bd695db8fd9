#include "ops/deepseek/entries.h"

#include "entries.h"
#include "structs.h"

using kvs::Status;
using kvs::ViewOf;

namespace {

// The arguments that every indexer call has.
struct IndexerRequest {
  const kvs_indexer_rows* rows;
  bool selects;
  const kvs_tensor* indices;
  const kvs_tensor* scores;
  void* stream;
};

kvs::StatusOr<kvs::IndexerArgs> IndexerArgsOf(const IndexerRequest& request, kvs::Device device) {
  KVS_TRY(kvs::NotNull(request.rows, "rows"));
  KVS_ASSIGN(const kvs_indexer_rows rows, kvs::ReadStruct(request.rows, "rows"));
  KVS_TRY(kvs::CheckFlags("rows.flags", rows.flags, KVS_INDEXER_F32_PRODUCTS));
  kvs::IndexerArgs args;
  args.f32_products = (rows.flags & KVS_INDEXER_F32_PRODUCTS) != 0;
  KVS_ASSIGN(args.queries, ViewOf(rows.queries, "queries", device));
  KVS_ASSIGN(args.weights, ViewOf(rows.weights, "weights", device));
  KVS_ASSIGN(args.cutoff, ViewOf(rows.cutoff, "cutoff", device));
  KVS_ASSIGN(args.base, ViewOf(request.selects ? nullptr : rows.base, "base", device));
  KVS_ASSIGN(args.indices, ViewOf(request.indices, "indices", device));
  KVS_ASSIGN(args.scores, ViewOf(request.scores, "scores", device));
  return args;
}

kvs_error* IndexPages(kvs_context* context, const kvs_entry_pages* entries,
                      const kvs_tensor* offsets, const IndexerRequest& request) {
  return kvs::Guard([&]() -> Status {
    KVS_ASSIGN(kvs::Backend* const found, kvs::BackendFor(context, entries));
    kvs::Backend& backend = *found;
    KVS_ASSIGN(kvs::IndexerArgs args, IndexerArgsOf(request, backend.device()));
    KVS_ASSIGN(const kvs::StepLayer source, kvs::StepLayerOf(entries, backend, offsets));
    if (source.step != nullptr)
      return kvs::RunIndexer(*source.step, source.layer, args, request.selects, request.stream);
    KVS_ASSIGN(args.entries, kvs::EntryPagesOf(entries, backend));
    KVS_ASSIGN(args.row_offsets, ViewOf(offsets, "offsets", backend.device()));
    return kvs::RunIndexer(backend, args, request.selects, request.stream);
  });
}

kvs_error* IndexCache(kvs_sequence* const* sequences, int64_t count, const int64_t* offsets,
                      int64_t layer, const IndexerRequest& request) {
  return kvs::Guard([&]() -> Status {
    KVS_ASSIGN(const kvs::Sequences batch, kvs::SequencesOf(sequences, count));
    if (batch.empty()) {
      KVS_ASSIGN(const kvs_indexer_rows rows, kvs::ReadStruct(request.rows, "rows"));
      return kvs::CheckNoRows(rows.queries, "queries");
    }
    KVS_ASSIGN(const kvs::IndexerArgs args,
               IndexerArgsOf(request, batch[0]->cache().backend().device()));
    return kvs::RunIndexer(batch, offsets, layer, args, request.selects, request.stream);
  });
}

}  // namespace

kvs_error* kvs_indexer_scores(kvs_context* context, const kvs_indexer_rows* rows,
                              const kvs_tensor* offsets, const kvs_entry_pages* entries,
                              const kvs_tensor* scores, void* stream) {
  return IndexPages(context, entries, offsets, {rows, false, nullptr, scores, stream});
}

kvs_error* kvs_indexer_top_k(kvs_context* context, const kvs_indexer_rows* rows,
                             const kvs_tensor* offsets, const kvs_entry_pages* entries,
                             const kvs_tensor* indices, const kvs_tensor* scores, void* stream) {
  return IndexPages(context, entries, offsets, {rows, true, indices, scores, stream});
}

kvs_error* kvs_batch_indexer_scores(kvs_sequence* const* sequences, int64_t count,
                                    const int64_t* offsets, int64_t layer,
                                    const kvs_indexer_rows* rows, const kvs_tensor* scores,
                                    void* stream) {
  return IndexCache(sequences, count, offsets, layer, {rows, false, nullptr, scores, stream});
}

kvs_error* kvs_batch_indexer_top_k(kvs_sequence* const* sequences, int64_t count,
                                   const int64_t* offsets, int64_t layer,
                                   const kvs_indexer_rows* rows, const kvs_tensor* indices,
                                   const kvs_tensor* scores, void* stream) {
  return IndexCache(sequences, count, offsets, layer, {rows, true, indices, scores, stream});
}
