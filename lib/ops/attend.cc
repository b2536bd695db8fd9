#include "ops/attend.h"

#include <cmath>
#include <optional>

#include "cache/append.h"
#include "core/random.h"

namespace kvs {
namespace {

using Requests = absl::InlinedVector<AttentionRequest, 4>;

Status CheckOptions(const AttendCall& call) {
  if (!(std::fabs(call.scale) <= kMaxEncodable))
    return Invalid("scale is %g; it must be finite, and at most 2^100", call.scale);
  if (!(call.softcap >= 0 && call.softcap <= kMaxEncodable)) {
    return Invalid("softcap is %g; it must be finite and positive, or 0 for none", call.softcap);
  }
  return CheckRange("splits", call.splits, 0, kMaxSplits);
}

Status CheckLists(const AttendCall& call, const LayerStorage& layer) {
  const int64_t rows = call.queries.shape[0];
  KVS_TRY(CheckIndices(call.positions, {rows, kAnySize, kAnySize}, "[rows, lists, width]"));
  const int64_t lists = call.positions.shape[1];
  if (lists != 1 && lists != layer.heads && lists != call.queries.shape[1]) {
    return Invalid("positions has %d lists; it must have 1, kv_heads = %d or q_heads = %d", lists,
                   layer.heads, call.queries.shape[1]);
  }
  KVS_TRY(CheckRange("the width of positions", call.positions.width(), 0, kMaxTokens));
  if (!call.bias.given()) return OkStatus();
  return CheckTyped(call.bias, Type::kF32, {rows, lists, call.positions.width()},
                    "[rows, lists, width]");
}

Status CheckTensors(const AttendCall& call, const LayerStorage& layer) {
  KVS_TRY(
      CheckFloats(call.queries, {kAnySize, kAnySize, layer.key_dim}, "[rows, q_heads, key_dim]"));
  const int64_t rows = call.queries.shape[0];
  const int64_t heads = call.queries.shape[1];
  KVS_TRY(CheckHeadRatio("queries", heads, layer.heads));
  if (call.keys.given() || call.values.given())
    KVS_TRY(CheckNewTokens(layer, call.keys, call.values));
  if (call.sinks.given()) KVS_TRY(CheckTyped(call.sinks, Type::kF32, {heads}, "[q_heads]"));
  KVS_TRY(CheckFloats(call.output, {rows, heads, layer.value_dim}, "[rows, q_heads, value_dim]"));
  if (call.lse.given()) KVS_TRY(CheckTyped(call.lse, Type::kF32, {rows, heads}, "[rows, q_heads]"));
  if (call.listed) KVS_TRY(CheckLists(call, layer));
  return CheckOutputs({&call.output, &call.lse}, {&call.queries, &call.keys, &call.values,
                                                  &call.sinks, &call.positions, &call.bias});
}

StatusOr<RowRanges> NewRows(const AttendCall& call) {
  const int64_t count = std::ssize(call.batch);
  if (!call.keys.given()) {
    if (call.kv_offsets != nullptr) return Invalid("kv_offsets is given, but keys is null");
    return RowRanges(count);
  }
  if (call.kv_offsets != nullptr) return SplitRows("kv_offsets", call.kv_offsets, count, call.keys);
  return SplitRows("offsets", call.offsets, count, call.keys);
}

// Device tables may move when an append makes room, so this comes after.
StatusOr<Requests> MakeRequests(const AttendCall& call, int stored, const Mask& mask,
                                const RowRanges& queries, const RowRanges& new_rows) {
  Requests requests;
  for (size_t index = 0; index < call.batch.size(); ++index) {
    const PageChain& chain = call.batch[index]->chains()[stored];
    KVS_TRY(CheckGrowth(chain, new_rows[index].count));
    requests.push_back({queries[index], chain.table().device_data(), chain.length(),
                        new_rows[index], chain.first_position()});
    const int64_t oldest = mask.Begin(requests.back().QueryPosition(0));
    if (!call.listed && queries[index].count > 0 && oldest < chain.first_position()) {
      return Unready(
          "the queries of sequences[%d] see position %d, but the window has freed the tokens "
          "before %d; "
          "pass a long chunk's keys with its queries, or raise max_rollback",
          index, oldest, chain.first_position());
    }
  }
  return requests;
}

Status Run(const AttendCall& call, const AttentionArgs& args, Stream stream) {
  Backend& backend = call.batch[0]->cache().backend();
  if (call.listed) KVS_TRY(backend.CheckPositions(args, stream));
  if (!call.sparse) return backend.Attend(args, stream);
  KVS_ASSIGN(const SparseRequests requests,
             PlanSampling(*call.sparse, call.batch, call.layer, args));
  SparseArgs sparse = call.sparse->args;
  sparse.requests = requests;
  sparse.seed = MixBits(MixBits(sparse.seed) + kGoldenGamma * (call.layer + 1));
  return backend.AttendSparse(args, sparse, stream);
}

}  // namespace

Status Attend(const AttendCall& call, Stream stream) {
  Cache& cache = call.batch[0]->cache();
  Backend& backend = cache.backend();
  KVS_ASSIGN(const int stored, cache.StoredIndex(call.layer));
  const Layer& layer = cache.stored_layers()[stored];
  KVS_TRY(CheckOptions(call));
  KVS_TRY(CheckTensors(call, layer.storage));
  KVS_ASSIGN(const RowRanges queries,
             SplitRows("offsets", call.offsets, std::ssize(call.batch), call.queries));
  KVS_ASSIGN(const RowRanges new_rows, NewRows(call));

  std::optional<Append> append;
  if (call.append && call.keys.given()) {
    KVS_TRY(CheckAppendable(call.batch, call.layer, stored, new_rows));
    KVS_TRY(append.emplace(cache, stored, call.batch, new_rows).Prepare());
  }
  const Mask mask{call.causal, layer.window};
  KVS_ASSIGN(const Requests requests, MakeRequests(call, stored, mask, queries, new_rows));
  KVS_TRY(backend.CheckMagnitudes(call.queries, kMaxEncodable, stream));
  KVS_TRY(backend.CheckMagnitudes(call.keys, append ? layer.key_limit : kMaxEncodable, stream));
  KVS_TRY(backend.CheckMagnitudes(call.values, append ? layer.value_limit : kMaxEncodable, stream));
  KVS_TRY(backend.CheckLogits(call.sinks, stream));

  const AttentionArgs args{
      .layer = &layer.storage,
      .requests = requests,
      .queries = call.queries,
      .new_keys = call.keys,
      .new_values = layer.storage.values_in_keys ? call.keys : call.values,
      .sinks = call.sinks,
      .output = call.output,
      .lse = call.lse,
      .mask = mask,
      .scale =
          call.scale != 0 ? call.scale : 1 / std::sqrt(static_cast<float>(layer.storage.key_dim)),
      .softcap = call.softcap,
      .splits = static_cast<int>(call.splits),
      .positions = call.positions,
      .bias = call.bias,
  };
  KVS_TRY(Run(call, args, stream));
  return append ? append->Commit(call.keys, call.values, stream) : OkStatus();
}

}  // namespace kvs
