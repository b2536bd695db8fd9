#include "ops/cache_ops.h"

#include "backend/backend.h"
#include "cache/append.h"
#include "cache/reservation.h"

namespace kvs {
namespace {

Status PlanReservation(Batch batch, const int64_t* tokens, const PagePool& pool,
                       Reservation& reservation) {
  if (tokens == nullptr) return Invalid("tokens is null; it must have a count for each sequence");
  KVS_TRY(CheckDistinct(batch));
  for (size_t index = 0; index < batch.size(); ++index) {
    if (tokens[index] < 0)
      return Invalid("tokens[%d] is %d; it must not be negative", index, tokens[index]);
    const std::span<PageChain> chains = batch[index]->chains();
    for (const PageChain& chain : chains) KVS_TRY(CheckGrowth(chain, tokens[index]));
    for (size_t stored = 0; stored < chains.size(); ++stored) {
      PageChain& chain = chains[stored];
      const int64_t rows = batch[index]->RowsToAdd(stored, tokens[index]);
      if (rows > chain.reserved_tokens())
        reservation.Add(chain, chain.SparesToReserve(pool, rows), rows);
    }
  }
  return OkStatus();
}

}  // namespace

StatusOr<int64_t> ReserveCost(Batch batch, const int64_t* tokens) {
  Reservation reservation(batch[0]->cache());
  const Cache::LockedPool pool(batch[0]->cache());
  KVS_TRY(PlanReservation(batch, tokens, *pool, reservation));
  return reservation.bytes();
}

Status Reserve(Batch batch, const int64_t* tokens) {
  Reservation reservation(batch[0]->cache());
  const Cache::LockedPool pool(batch[0]->cache());
  KVS_TRY(PlanReservation(batch, tokens, *pool, reservation));
  KVS_TRY(reservation.Acquire(*pool));
  reservation.Keep();
  for (size_t index = 0; index < batch.size(); ++index) {
    const std::span<PageChain> chains = batch[index]->chains();
    for (size_t stored = 0; stored < chains.size(); ++stored)
      chains[stored].MarkReserved(batch[index]->RowsToAdd(stored, tokens[index]));
  }
  return OkStatus();
}

Status AppendTokens(Batch batch, const int64_t* offsets, int64_t layer, const Tensor& keys,
                    const Tensor& values, Stream stream) {
  Cache& cache = batch[0]->cache();
  KVS_ASSIGN(const int stored, cache.AnyStoredIndex(layer));
  const Layer& target = cache.stored_layers()[stored];
  if (target.has_state()) {
    return Invalid("layer %d has ratio %d, so its tokens are compressed, not appended", layer,
                   target.ratio);
  }
  KVS_TRY(CheckNewTokens(target.storage, keys, values));
  KVS_ASSIGN(const RowRanges rows, SplitRows("offsets", offsets, std::ssize(batch), keys));
  KVS_TRY(CheckAppendable(batch, layer, stored, rows));
  Append append(cache, stored, batch, rows);
  KVS_TRY(append.Prepare());
  KVS_TRY(CheckBeforeCoding(cache.backend(), keys, target.key_limit, stream));
  KVS_TRY(CheckBeforeCoding(cache.backend(), values, target.value_limit, stream));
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
