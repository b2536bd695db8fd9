// Each span is a request of a run of its own: its queries are all its members', and see all of it.
#include "gpu/attention/shared_spans.h"

#include <algorithm>
#include <vector>

#include "backend/shared_prefixes.h"
#include "gpu/attention/dispatch.h"
#include "gpu/attention/select_kernel.h"
#include "gpu/attention/warp_decode_params.h"

namespace kvs::gpu {
namespace {

// A span's rows have no positions, so nothing may bias its keys. A tree masks only the drafts.
bool RowsSeeSpansAlike(const AttentionArgs& args) {
  return !args.slopes.given() && (args.mask.tree || !args.mask_tensor.values.given());
}

// With the host's tables, and only the tokens that come before every query.
std::vector<AttentionRequest> ReadableRequests(const AttentionArgs& args) {
  std::vector<AttentionRequest> requests;
  requests.reserve(args.mirrors.size());
  for (const MirroredRequest& mirror : args.mirrors) {
    AttentionRequest& request = requests.emplace_back(*mirror.request);
    request.table = mirror.table;
    request.marks = mirror.marks;
    request.paged_tokens = std::clamp<int64_t>(request.QueryPosition(0), 0, request.paged_tokens);
  }
  return requests;
}

// Whether the bytes that are not read again would take longer than the spans' launches do.
bool RepaysLaunches(const DeviceInfo& device, const PlanShape& shape,
                    std::span<const SharedSpan> spans) {
  constexpr int64_t kLaunchBytesOnAProcessor = 32 << 10;
  int64_t tokens = 0;
  for (const SharedSpan& span : spans) tokens += (std::ssize(span.members) - 1) * span.range.size();
  const int64_t bytes = shape.keys.RowBytes(shape.key_dim) + shape.values.RowBytes(shape.value_dim);
  return SaturatingMul(tokens, shape.kv_heads * bytes) >=
         kLaunchBytesOnAProcessor * device.processors;
}

// What the kernels are told.
struct SpanLists {
  SpanLists(const AttentionArgs& args, std::span<const SharedSpan> spans, int64_t request_count)
      : shared(request_count), skipped(spans.size()) {
    // A span comes after those that hold the tokens before it.
    for (const SharedSpan& span : spans) {
      const int64_t first_row = std::ssize(query_rows);
      for (const int64_t member : span.members) {
        SharedTokens& own = shared[member];
        own.count = static_cast<int32_t>(span.range.end);
        own.first_rows[own.levels++] = static_cast<int32_t>(query_rows.size());
        const RowRange rows = args.mirrors[member].request->queries;
        for (int64_t row = rows.first; row < rows.first + rows.count; ++row)
          query_rows.push_back(static_cast<int32_t>(row));
      }
      skipped[requests.size()].count = static_cast<int32_t>(span.range.begin);
      AttentionRequest& request = requests.emplace_back(*args.mirrors[span.members[0]].request);
      request.queries = {first_row, std::ssize(query_rows) - first_row};
      request.paged_tokens = span.range.end;
      request.new_rows = {};
      request.index = 0;
      most_queries = std::max(most_queries, request.queries.count);
      most_keys = std::max(most_keys, span.range.size());
    }
  }

  std::vector<SharedTokens> shared;   // For each of the call's requests.
  std::vector<SharedTokens> skipped;  // For each span: the tokens before it.
  std::vector<AttentionRequest> requests;
  std::vector<int32_t> query_rows;
  int64_t most_queries = 0;
  int64_t most_keys = 0;
};

// Writes the spans' states to the `others` of `batch`.
Status LaunchSpans(Queue& queue, const SpanLists& lists, const AttentionRun& batch) {
  AttentionRun run;
  AttentionCall& call = run.call = batch.call;
  KVS_ASSIGN(const AttentionRequest* requests, queue.Upload(std::span(lists.requests)));
  KVS_ASSIGN(call.query_rows, queue.Upload(std::span(lists.query_rows)));
  KVS_ASSIGN(call.shared, queue.Upload(std::span(lists.skipped)));
  call.queries.shape[1] = std::ssize(lists.query_rows);
  call.blocks.least_queries = 1;
  call.blocks.most_queries = lists.most_queries;
  call.options.mask = {.causal = false};
  call.options.mask_tensor = {};
  call.sources[kNewRows][kKeySide] = call.sources[kNewRows][kValueSide] = {};
  call.results = {batch.others, batch.others_lse, {}, {}, queue.faults()};

  run.requests = {requests, std::ssize(lists.requests), lists.most_queries, lists.most_keys};
  run.shape = batch.shape;
  run.shape.max_batch = run.requests.count;
  run.shape.max_queries = lists.most_queries;
  run.shape.max_keys = lists.most_keys;
  run.shape.requested_kernels = 0;
  // The first kernel whose block has all of a span's rows.
  const DeviceInfo& device = queue.gpu().info();
  const int64_t rows = lists.most_queries * run.shape.group();
  run.allows_warp_decode = rows <= WarpShape::kRows;
  run.decode = rows <= TilesFor(device, run.shape, true).rows();
  run.passes = PassesOf(call);
  run.passes.front().splits = static_cast<int>(SplitsFor(device, run.shape, run.decode));
  return LaunchRun(queue, std::move(run));
}

}  // namespace

Status AttendSharedSpans(Queue& queue, const AttentionArgs& args, AttentionRun& run, bool always) {
  if (args.mirrors.size() < 2 || !RowsSeeSpansAlike(args)) return OkStatus();
  const std::vector<AttentionRequest> requests = ReadableRequests(args);
  AttentionArgs readable = args;
  readable.requests = requests;
  alignas(int64_t) uint8_t buffer[2048];
  Tables tables(buffer, sizeof(buffer), /*may_grow=*/true);
  const SharedPrefixes prefixes(readable, kInt64Max, tables);
  if (prefixes.spans.empty() ||
      !(always || RepaysLaunches(queue.gpu().info(), run.shape, prefixes.spans)))
    return OkStatus();

  const SpanLists lists(args, prefixes.spans, run.requests.count);
  Tensor like = args.output;
  like.shape[1] = std::ssize(lists.query_rows);
  KVS_ASSIGN(run.others, ScratchFloats(queue, like, 4));
  KVS_ASSIGN(run.others_lse, ScratchFloats(queue, like, 3));
  KVS_TRY(LaunchSpans(queue, lists, run));
  KVS_ASSIGN(run.call.shared, queue.Upload(std::span(lists.shared)));
  run.shape.max_keys = 0;
  for (size_t index = 0; index < args.mirrors.size(); ++index) {
    run.shape.max_keys = std::max(
        run.shape.max_keys, args.mirrors[index].request->tokens() - lists.shared[index].count);
  }
  return OkStatus();
}

}  // namespace kvs::gpu
