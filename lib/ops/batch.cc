#include "ops/batch.h"

#include <algorithm>
#include <utility>

#include "core/blame.h"

namespace kvs {

Status CheckDistinct(Batch batch) {
  if (batch.size() == 1) return OkStatus();
  absl::InlinedVector<std::pair<const Sequence*, size_t>, 16> sorted;
  for (size_t index = 0; index < batch.size(); ++index) sorted.emplace_back(batch[index], index);
  std::sort(sorted.begin(), sorted.end());
  for (size_t at = 1; at < sorted.size(); ++at) {
    if (sorted[at].first != sorted[at - 1].first) continue;
    return OfSequence(static_cast<int64_t>(sorted[at].second),
                      Invalid("sequences[%d] and sequences[%d] are the same; a sequence cannot "
                              "appear twice in a batch "
                              "that changes it",
                              sorted[at - 1].second, sorted[at].second));
  }
  return OkStatus();
}

Status CheckHeadRatio(const char* name, int64_t q_heads, int64_t kv_heads) {
  if (q_heads > 0 && q_heads <= kMaxQueryHeads && q_heads % kv_heads == 0) return OkStatus();
  return Invalid("%s has %d heads; q_heads must be a positive multiple of kv_heads = %d, up to %d",
                 name, q_heads, kv_heads, kMaxQueryHeads);
}

Status CheckGrowth(const PageChain& chain, int64_t tokens) {
  if (tokens <= kMaxTokens - chain.length()) return OkStatus();
  return Invalid("cannot add %d tokens to %d; a sequence holds at most %d", tokens, chain.length(),
                 kMaxTokens);
}

StatusOr<RowRanges> SplitRows(const char* name, const int64_t* offsets, int64_t count,
                              const Tensor& tensor) {
  if (offsets != nullptr)
    return RowsByOffsets<RowRanges>(
        name, count, [&](int64_t at) { return offsets[at]; }, tensor);
  if (count == 1) return RowRanges{{0, tensor.shape[0]}};
  return Invalid("%s is null; a batch of %d sequences needs %d", name, count, count + 1);
}

Status CheckNewTokens(const LayerStorage& layer, const Tensor& keys, const Tensor& values) {
  KVS_TRY(CheckFloats(keys, {kAnySize, layer.heads, layer.key_dim}, "[rows, kv_heads, key_dim]"));
  if (!layer.values_in_keys)
    return CheckFloats(values, {keys.shape[0], layer.heads, layer.value_dim},
                       "[rows, kv_heads, value_dim]");
  return values.given()
             ? Invalid("values must be null: this layer's values are a slice of its keys")
             : OkStatus();
}

Status CheckQueriesAndOutput(const LayerStorage& layer, const Tensor& queries,
                             const Tensor& output) {
  KVS_TRY(CheckFloats(queries, {kAnySize, kAnySize, layer.key_dim}, "[rows, q_heads, key_dim]"));
  KVS_TRY(CheckHeadRatio("queries", queries.shape[1], layer.heads));
  return CheckFloats(output, {queries.shape[0], queries.shape[1], layer.value_dim},
                     "[rows, q_heads, value_dim]");
}

StatusOr<int> AppendedLayer(const Cache& cache, int64_t layer) {
  KVS_ASSIGN(const int stored, cache.AnyStoredIndex(layer));
  const Layer& target = cache.stored_layers()[stored];
  if (!target.has_state()) return stored;
  return Invalid("layer %d has ratio %d, so its tokens are compressed, not appended", layer,
                 target.ratio);
}

Status CheckOwnLayer(const Cache& cache, int64_t layer) {
  if (!cache.IsShared(layer)) return OkStatus();
  return Invalid("layer %d is shared: it reads another layer's keys, so append to that one", layer);
}

Status CheckAppendable(Batch batch, int64_t layer, int stored_layer,
                       std::span<const RowRange> rows) {
  KVS_TRY(CheckOwnLayer(batch[0]->cache(), layer));
  for (int64_t index = 0; index < std::ssize(batch); ++index)
    KVS_TRY(Blame(index, CheckGrowth(batch[index]->chains()[stored_layer], rows[index].count)));
  return CheckDistinct(batch);
}

}  // namespace kvs
