#include "ops/attention/attend.h"

#include <optional>

#include "backend/coding_checks.h"
#include "cache/append.h"
#include "core/tensor_axes.h"

namespace kvs {
namespace {

using Requests = absl::InlinedVector<AttentionRequest, 4>;

Status CheckLists(const AttendCall& call, const LayerStorage& layer) {
  if (call.options.naive)
    return Invalid("flags has KVS_ATTEND_NAIVE; the naive kernel takes no positions");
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
  KVS_TRY(CheckQueriesAndOutput(layer, call.queries, call.output));
  if (call.keys.given() || call.values.given())
    KVS_TRY(CheckNewTokens(layer, call.keys, call.values));
  return call.listed ? CheckLists(call, layer) : OkStatus();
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
                        new_rows[index], chain.first_position(), static_cast<int64_t>(index),
                        call.sparse ? chain.SealedPages() : RowRange(), chain.divisors().data()});
    const int64_t oldest = requests.back().Reach(mask).begin;
    if (!call.listed && queries[index].count > 0 && oldest < chain.first_position()) {
      return FailedPrecondition(
          "the queries of sequences[%d] see position %d, but the window has freed the tokens "
          "before %d; pass a long chunk's keys with its queries, or raise max_rollback",
          index, oldest, chain.first_position());
    }
  }
  return requests;
}

StatusOr<AttentionArgs> ArgsOf(const AttendCall& call, const Layer& layer) {
  AttentionArgs args;
  args.layer = &layer.storage;
  KVS_TRY(ApplyOptions(call.options, call.queries, call.output, {std::ssize(call.batch)}, args));
  args.mask.layer_window = layer.window;
  args.new_rows.keys.rows = WithRank(call.keys, 4);
  args.new_rows.values.rows = WithRank(layer.storage.values_in_keys ? call.keys : call.values, 4);
  args.positions = call.positions;
  args.bias = call.bias;
  return args;
}

}  // namespace

Status RunAttention(Backend& backend, const AttentionArgs& args,
                    const std::optional<SparseArgs>& sparse, Stream stream) {
  if (!sparse) return backend.Attend(args, stream);
  absl::InlinedVector<SparseRequest, 4> draws;
  for (const AttentionRequest& request : args.requests) {
    KVS_ASSIGN(draws.emplace_back(), sparse->Plan(request, args.mask, request.sealed));
  }
  SparseArgs planned = *sparse;
  planned.requests = draws;
  return backend.AttendSparse(args, planned, stream);
}

Status Attend(const AttendCall& call, Stream stream) {
  Cache& cache = call.batch[0]->cache();
  Backend& backend = cache.backend();
  const int64_t count = std::ssize(call.batch);
  KVS_ASSIGN(const int stored, cache.StoredIndex(call.layer));
  const Layer& layer = cache.stored_layers()[stored];
  KVS_TRY(CheckTensors(call, layer.storage));
  KVS_ASSIGN(AttentionArgs args, ArgsOf(call, layer));
  std::optional<SparseArgs> sparse;
  if (call.sparse) {
    KVS_ASSIGN(sparse, PrepareSparse(*call.sparse, call.layer, count, args));
    KVS_TRY(CheckIndexed(layer, call.layer));
  }
  KVS_TRY(CheckOverlaps(args, sparse ? &*sparse : nullptr, {}, {&call.positions, &call.bias}));
  KVS_ASSIGN(const RowRanges queries, SplitRows("offsets", call.offsets, count, call.queries));
  KVS_ASSIGN(const RowRanges new_rows, NewRows(call));

  std::optional<Append> append;
  if (call.append && call.keys.given() && !args.mask.tree) {
    KVS_TRY(CheckAppendable(call.batch, call.layer, stored, new_rows));
    KVS_TRY(append.emplace(cache, stored, call.batch, new_rows).Prepare());
  }
  KVS_ASSIGN(const Requests requests, MakeRequests(call, stored, args.mask, queries, new_rows));
  args.requests = requests;
  KVS_TRY(CheckContents(backend, call.options, call.queries, stream));
  // A window may drop the first tokens of a long chunk without writing them.
  const bool writes_all = append && (layer.window == 0 || call.keys.shape[0] <= layer.window);
  const auto check = [&](const Tensor& floats, float limit) {
    return writes_all ? CheckBeforeCoding(backend, floats, limit, stream)
                      : backend.CheckMagnitudes(floats, append ? limit : kMaxEncodable, stream);
  };
  KVS_TRY(check(call.keys, layer.key_limit));
  KVS_TRY(check(call.values, layer.value_limit));
  KVS_TRY(backend.CheckMasks(args, stream));
  if (call.listed) KVS_TRY(backend.CheckPositions(args, stream));
  KVS_TRY(RunAttention(backend, args, sparse, stream));
  return append ? append->Commit(call.keys, call.values, stream) : OkStatus();
}

}  // namespace kvs
