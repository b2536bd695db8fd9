#include "ops/cache_ops.h"

#include "absl/cleanup/cleanup.h"
#include "backend/backend.h"
#include "cache/append.h"
#include "cache/reservation.h"
#include "core/blame.h"
#include "ops/batch_rows.h"

namespace kvs {
namespace {

Status CheckReservable(const Sequence& sequence, int64_t index, int64_t tokens) {
  if (tokens < 0) return Invalid("tokens[%d] is %d; it must not be negative", index, tokens);
  for (const PageChain& chain : sequence.chains()) KVS_TRY(CheckGrowth(chain, tokens));
  return sequence.CheckNotUndoable();
}

// Calls visit(chain, the rows that it is to take) for every chain of the batch.
template <class Visit>
void ForEachChain(Batch batch, const int64_t* tokens, Visit visit) {
  for (size_t index = 0; index < batch.size(); ++index) {
    const std::span<PageChain> chains = batch[index]->chains();
    for (size_t stored = 0; stored < chains.size(); ++stored)
      visit(chains[stored], batch[index]->RowsToAdd(stored, tokens[index]));
  }
}

}  // namespace

StatusOr<int64_t> Reserve(Batch batch, const int64_t* tokens, ReserveOptions options) {
  if (tokens == nullptr) return Invalid("tokens is null; it must have a count for each sequence");
  KVS_TRY(CheckDistinct(batch));
  for (int64_t index = 0; index < std::ssize(batch); ++index)
    KVS_TRY(Blame(index, CheckReservable(*batch[index], index, tokens[index])));
  Reservation reservation(batch[0]->cache());
  const Cache::LockedPool pool(batch[0]->cache());

  // The pages that are held look shared, so the reservation does not count on reusing them.
  std::vector<Checkpoint> checkpoints;
  absl::Cleanup release = [&] {
    for (const Checkpoint& checkpoint : checkpoints) checkpoint.Release(*pool);
  };
  for (size_t index = 0; options.undoable && index < batch.size(); ++index)
    checkpoints.emplace_back(batch[index]->CheckpointFor(*pool, tokens[index])).Hold(*pool);
  ForEachChain(batch, tokens, [&](PageChain& chain, int64_t rows) {
    if (rows > (options.undoable ? 0 : chain.reserved_tokens()))
      reservation.Add(chain, chain.SparesToReserve(*pool, rows), rows);
  });
  if (options.cost_only) return reservation.bytes();

  for (const Checkpoint& checkpoint : checkpoints) checkpoint.MakeRoom();
  KVS_TRY(reservation.Acquire(*pool));
  reservation.Keep();
  std::move(release).Cancel();
  ForEachChain(batch, tokens, [](PageChain& chain, int64_t rows) { chain.MarkReserved(rows); });
  for (size_t index = 0; index < checkpoints.size(); ++index)
    batch[index]->BeginUndoable(std::move(checkpoints[index]));
  return reservation.bytes();
}

void KeepBatch(Batch batch) {
  const Cache::LockedPool pool(batch[0]->cache());
  for (Sequence* sequence : batch) sequence->Keep(*pool);
}

Status UndoBatch(Batch batch) {
  for (int64_t index = 0; index < std::ssize(batch); ++index) {
    if (batch[index]->undoable()) continue;
    return OfSequence(index, FailedPrecondition("sequences[%d] has nothing to undo; reserve its "
                                                "tokens as undoable, with kvs_batch_begin",
                                                index));
  }
  const Cache::LockedPool pool(batch[0]->cache());
  for (Sequence* sequence : batch) sequence->Undo(*pool);
  return OkStatus();
}

Status AppendTokens(Batch batch, const int64_t* offsets, int64_t layer, const Tensor& keys,
                    const Tensor& values, Stream stream) {
  Cache& cache = batch[0]->cache();
  KVS_ASSIGN(const int stored, AppendedLayer(cache, layer));
  const Layer& target = cache.stored_layers()[stored];
  KVS_TRY(CheckNewTokens(target.storage, keys, values));
  KVS_ASSIGN(const RowRanges rows, SplitRows("offsets", offsets, std::ssize(batch), keys));
  KVS_TRY(CheckAppendable(batch, layer, stored, rows));
  Append append(cache, stored, batch, rows);
  KVS_TRY(append.Prepare());
  KVS_TRY(CheckRowsBeforeCoding(cache.backend(), keys, rows, target.key_limit, stream));
  KVS_TRY(CheckRowsBeforeCoding(cache.backend(), values, rows, target.value_limit, stream));
  return append.Commit(keys, values, stream);
}

Status ReadTokens(const Sequence& sequence, int64_t layer, int64_t first, const Tensor& keys,
                  const Tensor& values, Stream stream) {
  KVS_TRY(sequence.CheckNotInStep());
  KVS_ASSIGN(const PageChain* found, sequence.ChainOf(layer));
  const PageChain& chain = *found;
  const LayerStorage& storage = chain.layer().storage;
  const int64_t count = keys.given() ? keys.shape[0] : values.shape[0];
  if (keys.given())
    KVS_TRY(
        CheckFloats(keys, {count, storage.heads, storage.key_dim}, "[tokens, kv_heads, key_dim]"));
  if (values.given())
    KVS_TRY(CheckFloats(values, {count, storage.heads, storage.value_dim},
                        "[tokens, kv_heads, value_dim]"));
  KVS_TRY(CheckOutputs({&keys, &values}, {}));
  if (first > chain.length() - count || !chain.Holds({first, first + count})) {
    return OutOfRange("first is %d and %d %s were asked for; layer %d holds positions [%d, %d)",
                      first, count, chain.layer().has_state() ? "entries" : "tokens", layer,
                      chain.first_position(), chain.length());
  }
  if (count == 0) return OkStatus();
  return sequence.cache().backend().ReadPages(
      {&storage, chain.table().device_data(), chain.divisors().data(), first, count, keys, values,
       chain.device_offsets()},
      stream);
}

}  // namespace kvs
