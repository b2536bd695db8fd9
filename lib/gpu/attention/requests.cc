#include "gpu/attention/requests.h"

#include <algorithm>
#include <limits>

#include "gpu/attention/requests_params.h"

namespace kvs::gpu {
namespace {

StatusOr<ResidentRequests> MakeRequests(Queue& queue, const AttentionArgs& args,
                                        const CallerBatch& batch) {
  constexpr int64_t kMostTokens = std::numeric_limits<int32_t>::max();
  const bool paged = batch.page_table.given();
  const Tensor& keys = (paged ? args.pool : args.new_rows).keys.rows;
  const int64_t rows = args.queries.shape[1];
  const int64_t room =
      paged ? SaturatingMul(batch.page_table.width(), keys.shape[1]) : keys.shape[1];

  // What the shapes alone show is refused at once.
  if (batch.count > 0 && !batch.query_offsets.given() && rows > batch.max_queries) {
    return Invalid("queries has %d rows for sequence 0; the plan's max_queries is %d", rows,
                   batch.max_queries);
  }
  if (batch.query_offsets.given() && rows > SaturatingMul(batch.count, batch.max_queries)) {
    return Invalid(
        "queries has %d rows, which is more than %d sequences can have; max_queries is %d", rows,
        batch.count, std::min(batch.max_queries, kMostTokens));
  }
  if (batch.count > 0 && !batch.lengths.given() && !batch.key_offsets.given()) {
    if (room > batch.max_keys) {
      return Invalid("keys has %d tokens for sequence 0; the plan's max_keys is %d", room,
                     batch.max_keys);
    }
    if (room > kMostTokens) {
      return Invalid("keys has %d tokens for sequence 0; a sequence holds at most %d", room,
                     kMostTokens);
    }
  }

  RequestsParams params{batch,
                        {args, queue.faults()},
                        rows,
                        keys.shape[1],
                        keys.shape[0],
                        args.sparse != nullptr,
                        args.positions.given(),
                        {}};
  params.batch.max_queries = std::min({batch.max_queries, rows, kMostTokens});
  params.batch.max_keys = std::min({batch.max_keys, room, kMostTokens});
  KVS_ASSIGN(params.requests, queue.Scratch<AttentionRequest>(batch.count));
  KVS_TRY(queue.Launch(params, {batch.count}));
  return ResidentRequests{params.requests, batch.count, params.batch.max_queries,
                          params.batch.max_keys};
}

}  // namespace

StatusOr<ResidentRequests> RequestsOf(Queue& queue, const AttentionArgs& args) {
  if (args.batch != nullptr) return MakeRequests(queue, args, *args.batch);
  if (args.resident.given() || args.requests.empty()) return args.resident;
  ResidentRequests requests{.count = std::ssize(args.requests)};
  for (const AttentionRequest& request : args.requests) {
    if (request.queries.count == 0) continue;
    requests.max_queries = std::max(requests.max_queries, request.queries.count);
    requests.max_keys = std::max(requests.max_keys, request.tokens());
  }
  KVS_ASSIGN(requests.data, queue.Upload(args.requests));
  return requests;
}

StatusOr<RopeRule> ResidentRope(Queue& queue, const AttentionArgs& args) {
  RopeRule rope = args.rope;
  if (rope == args.layer->rope) return rope;  // A cache's is there already.
  if (!args.marked || !rope.given()) return RopeRule();
  KVS_ASSIGN(rope.frequencies, queue.Upload(std::span(rope.frequencies, rope.pairs)));
  return rope;
}

}  // namespace kvs::gpu
