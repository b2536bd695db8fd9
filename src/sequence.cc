#include "arguments.h"
#include "barrier.h"
#include "ops/cache_ops.h"
#include "structs.h"

using kvs::Status;
using kvs::StatusOr;
using kvs::Tensor;

namespace {

Status ReserveTokens(kvs_sequence* const* sequences, int64_t count, const int64_t* tokens,
                     kvs::ReserveOptions options, int64_t* bytes) {
  if (options.cost_only) KVS_TRY(kvs::NotNull(bytes, "bytes"));
  KVS_ASSIGN(const kvs::Sequences batch, kvs::SequencesOf(sequences, count));
  KVS_ASSIGN(const int64_t cost,
             batch.empty() ? StatusOr<int64_t>(0) : kvs::Reserve(batch, tokens, options));
  if (bytes != nullptr) *bytes = cost;
  return kvs::OkStatus();
}

}  // namespace

std::unique_ptr<kvs_sequence> kvs::EmptySequence(const std::shared_ptr<Cache>& cache) {
  return std::make_unique<kvs_sequence>(kvs_sequence{std::make_shared<Sequence>(cache)});
}

kvs_error* kvs_sequence_create(kvs_cache* cache, kvs_sequence** sequence) {
  return kvs::Create(sequence, "sequence", [&]() -> StatusOr<std::unique_ptr<kvs_sequence>> {
    KVS_TRY(kvs::NotNull(cache, "cache"));
    return kvs::EmptySequence(cache->cache);
  });
}

kvs_error* kvs_sequence_fork(kvs_sequence* sequence, kvs_sequence** fork) {
  return kvs::Create(fork, "fork", [&]() -> StatusOr<std::unique_ptr<kvs_sequence>> {
    KVS_TRY(kvs::NotNull(sequence, "sequence"));
    auto made = kvs::EmptySequence(sequence->sequence->shared_cache());
    KVS_TRY(sequence->sequence->ForkInto(*made->sequence));
    return made;
  });
}

void kvs_sequence_destroy(kvs_sequence* sequence) { delete sequence; }

kvs_error* kvs_sequence_extent(const kvs_sequence* sequence, int64_t layer, int64_t* first,
                               int64_t* length) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(sequence, "sequence"));
    const kvs::Sequence& held = *sequence->sequence;
    KVS_ASSIGN(const int stored, held.cache().AnyStoredIndex(layer));
    if (first != nullptr) *first = held.chains()[stored].first_position();
    if (length != nullptr) *length = held.Tokens(stored);
    return kvs::OkStatus();
  });
}

kvs_error* kvs_sequence_private_bytes(const kvs_sequence* sequence, int64_t* bytes) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(sequence, "sequence"));
    KVS_TRY(kvs::NotNull(bytes, "bytes"));
    *bytes = sequence->sequence->PrivateBytes();
    return kvs::OkStatus();
  });
}

kvs_error* kvs_sequence_truncate(kvs_sequence* sequence, int64_t length) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(sequence, "sequence"));
    return sequence->sequence->Truncate(length);
  });
}

kvs_error* kvs_sequence_shift(kvs_sequence* sequence, int64_t keep, int64_t drop,
                              int64_t* dropped) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(sequence, "sequence"));
    KVS_ASSIGN(const int64_t tokens, sequence->sequence->Shift(keep, drop));
    if (dropped != nullptr) *dropped = tokens;
    return kvs::OkStatus();
  });
}

kvs_error* kvs_sequence_read(const kvs_sequence* sequence, int64_t layer, int64_t first,
                             const kvs_tensor* keys, const kvs_tensor* values, void* stream) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(sequence, "sequence"));
    const kvs::Device device = sequence->sequence->cache().backend().device();
    KVS_ASSIGN(const Tensor key_view, kvs::ViewOf(keys, "keys", device));
    KVS_ASSIGN(const Tensor value_view, kvs::ViewOf(values, "values", device));
    return kvs::ReadTokens(*sequence->sequence, layer, first, key_view, value_view, stream);
  });
}

kvs_error* kvs_batch_reserve_cost(kvs_sequence* const* sequences, int64_t count,
                                  const int64_t* tokens, int64_t* bytes) {
  return kvs::Guard(
      [&] { return ReserveTokens(sequences, count, tokens, {.cost_only = true}, bytes); });
}

kvs_error* kvs_batch_reserve(kvs_sequence* const* sequences, int64_t count, const int64_t* tokens) {
  return kvs::Guard([&] { return ReserveTokens(sequences, count, tokens, {}, nullptr); });
}

kvs_error* kvs_batch_begin(kvs_sequence* const* sequences, int64_t count, const int64_t* tokens,
                           uint64_t flags, int64_t* bytes) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::CheckFlags("flags", flags, KVS_BATCH_COST_ONLY));
    return ReserveTokens(sequences, count, tokens,
                         {.undoable = true, .cost_only = (flags & KVS_BATCH_COST_ONLY) != 0},
                         bytes);
  });
}

kvs_error* kvs_batch_finish(kvs_sequence* const* sequences, int64_t count) {
  return kvs::Guard([&]() -> Status {
    KVS_ASSIGN(const kvs::Sequences batch, kvs::SequencesOf(sequences, count));
    if (!batch.empty()) kvs::KeepBatch(batch);
    return kvs::OkStatus();
  });
}

kvs_error* kvs_batch_undo(kvs_sequence* const* sequences, int64_t count) {
  return kvs::Guard([&]() -> Status {
    KVS_ASSIGN(const kvs::Sequences batch, kvs::SequencesOf(sequences, count));
    return batch.empty() ? kvs::OkStatus() : kvs::UndoBatch(batch);
  });
}

kvs_error* kvs_batch_append(kvs_sequence* const* sequences, int64_t count, const int64_t* offsets,
                            int64_t layer, const kvs_tensor* keys, const kvs_tensor* values,
                            void* stream) {
  return kvs::Guard([&]() -> Status {
    KVS_ASSIGN(const kvs::Sequences batch, kvs::SequencesOf(sequences, count));
    if (batch.empty()) return kvs::CheckNoRows(keys, "keys");
    const kvs::Device device = batch[0]->cache().backend().device();
    KVS_ASSIGN(const Tensor key_view, kvs::ViewOf(keys, "keys", device));
    KVS_ASSIGN(const Tensor value_view, kvs::ViewOf(values, "values", device));
    return kvs::AppendTokens(batch, offsets, layer, key_view, value_view, stream);
  });
}
