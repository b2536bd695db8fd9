#include "ops/attention/attend.h"

#include <algorithm>
#include <optional>

#include "backend/backend.h"
#include "cache/append.h"
#include "core/blame.h"
#include "core/tensor_axes.h"
#include "ops/attention/call_checks.h"

namespace kvs {
namespace {

using Requests = absl::InlinedVector<AttentionRequest, 4>;

StatusOr<RowRanges> NewRows(const AttendCall& call) {
  const int64_t count = std::ssize(call.batch);
  if (!call.keys.given()) {
    if (call.kv_offsets != nullptr) return Invalid("kv_offsets is given, but keys is null");
    return RowRanges(count);
  }
  if (call.kv_offsets != nullptr) return SplitRows("kv_offsets", call.kv_offsets, count, call.keys);
  return SplitRows("offsets", call.offsets, count, call.keys);
}

// Call this after preparing any append, which may move the device's page tables.
StatusOr<Requests> MakeRequests(const AttendCall& call, int stored, const RowRanges& queries,
                                const RowRanges& new_rows) {
  const bool sparse = call.args.sparse != nullptr;
  Requests requests;
  for (int64_t index = 0; index < std::ssize(call.batch); ++index) {
    const PageChain& chain = call.batch[index]->chains()[stored];
    KVS_TRY(Blame(index, CheckGrowth(chain, new_rows[index].count)));
    requests.push_back({queries[index], chain.table().device_data(), chain.length(),
                        new_rows[index], chain.first_position(), index,
                        sparse ? chain.SealedPages() : RowRange(), chain.divisors().data()});
    requests.back().marks.offsets = chain.device_offsets();
    const int64_t oldest = requests.back().Wanted(call.args.mask, 0, 0).begin;
    if (!call.listed && queries[index].count > 0 && oldest < chain.first_position() &&
        !chain.reaches_past_floor()) {
      return OfSequence(
          index,
          FailedPrecondition(
              "the queries of sequences[%d] see position %d, but the window has freed the tokens "
              "before %d; pass a long chunk's keys with its queries, or raise max_rollback",
              index, oldest, chain.first_position()));
    }
  }
  return requests;
}

}  // namespace

Status Attend(AttendCall& call, Stream stream) {
  Cache& cache = call.batch[0]->cache();
  Backend& backend = cache.backend();
  const int64_t count = std::ssize(call.batch);
  KVS_ASSIGN(const int stored, cache.StoredIndex(call.layer));
  const Layer& layer = cache.stored_layers()[stored];
  AttentionArgs& args = call.args;
  args.layer = &layer.storage;
  args.mask.layer_window = layer.window;
  args.mask.keep_first = layer.keep_first;
  KVS_TRY(CheckQueriesAndOutput(layer.storage, args.queries, args.output));
  if (call.keys.given() || call.values.given()) {
    KVS_TRY(CheckNewTokens(layer.storage, call.keys, call.values));
    args.new_rows.keys.rows = WithRank(call.keys, 4);
    args.new_rows.values.rows = WithRank(layer.storage.values_in_keys ? call.keys : call.values, 4);
  }
  if (call.listed) KVS_TRY(CheckLists(args));
  KVS_ASSIGN(const RowRanges queries, SplitRows("offsets", call.offsets, count, args.queries));
  KVS_ASSIGN(const RowRanges new_rows, NewRows(call));
  KVS_TRY(CheckAttention(backend, args, {.count = count, .rows = queries}, stream));
  if (args.sparse != nullptr) KVS_TRY(CheckIndexed(layer, call.layer));

  std::optional<Append> append;
  if (call.append && call.keys.given() && !args.mask.tree) {
    KVS_TRY(CheckAppendable(call.batch, call.layer, stored, new_rows));
    KVS_TRY(append.emplace(cache, stored, call.batch, new_rows).Prepare());
  }
  KVS_ASSIGN(const Requests requests, MakeRequests(call, stored, queries, new_rows));
  args.requests = requests;
  absl::InlinedVector<MirroredRequest, 16> mirrors;
  for (size_t index = 0; backend.device().type != kHostDevice.type && index < requests.size();
       ++index)
    mirrors.push_back(call.batch[index]->chains()[stored].table().Mirror(requests[index]));
  args.mirrors = mirrors;
  // It bears on the choice of kernel, which a deterministic call must make whatever its batch.
  if (args.deterministic ||
      std::ranges::any_of(requests, &TableMarks::given, &AttentionRequest::marks))
    args.rope = layer.storage.rope;
  // A window may drop the first tokens of a long chunk without writing them.
  const bool writes_all = append && (layer.window == 0 || call.keys.shape[0] <= layer.window);
  const auto check = [&](const Tensor& floats, float limit) {
    return writes_all ? CheckRowsBeforeCoding(backend, floats, new_rows, limit, stream)
                      : CheckRowMagnitudes(backend, floats, new_rows,
                                           append ? limit : kMaxEncodable, stream);
  };
  KVS_TRY(check(call.keys, layer.key_limit));
  KVS_TRY(check(call.values, layer.value_limit));
  KVS_TRY(backend.Attend(args, stream));
  return append ? append->Commit(call.keys, call.values, stream) : OkStatus();
}

}  // namespace kvs
