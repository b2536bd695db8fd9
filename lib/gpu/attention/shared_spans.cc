// A kernel finds the spans, so the host only decides whether to look, and with what room.
#include "gpu/attention/shared_spans.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "backend/shared_prefixes.h"
#include "gpu/attention/select_kernel.h"
#include "gpu/attention/shared_spans_params.h"

namespace kvs::gpu {
namespace {

// What a batch may share at most.
struct SharingBounds {
  int64_t span_queries = 0;  // In one span.
  int64_t saved_tokens = 0;  // That are not read again.
  int64_t own_keys = 0;      // That are left to one request.
};

int64_t MostMemberQueries(const PlanShape& shape) {
  return std::min(shape.max_queries, kMostSharingRows / shape.group());
}

// In one block of the kernel that finds spans.
int64_t FinderRequests(const PlanShape& shape) {
  return std::min<int64_t>(shape.max_batch, FindSpansParams::kRequests);
}

int64_t FinderBlocks(const PlanShape& shape) {
  return CeilDiv(shape.max_batch, FindSpansParams::kRequests);
}

// Of any batch of that shape.
SharingBounds BoundsOfShape(const PlanShape& shape, int64_t query_rows) {
  if (shape.max_keys < kLeastSharedTokens) return {};
  return {std::min(FinderRequests(shape) * MostMemberQueries(shape), query_rows),
          SaturatingMul(shape.max_batch - 1, shape.max_keys), shape.max_keys};
}

// Of a batch whose tables the host has.
SharingBounds BoundsOfMirrors(const AttentionArgs& args) {
  std::vector<AttentionRequest> requests;
  requests.reserve(args.mirrors.size());
  for (const MirroredRequest& mirror : args.mirrors) {
    AttentionRequest& request = requests.emplace_back(*mirror.request);
    request.table = mirror.table;
    request.marks = mirror.marks;
  }
  AttentionArgs readable = args;
  readable.requests = requests;
  alignas(int64_t) uint8_t buffer[2048];
  Tables tables(buffer, sizeof(buffer), /*may_grow=*/true);
  const SharedPrefixes prefixes(readable, kInt64Max, tables);
  SharingBounds bounds;
  for (const SharedSpan& span : prefixes.spans) {
    bounds.span_queries = std::max(bounds.span_queries, span.rows / args.group());
    bounds.saved_tokens += (std::ssize(span.members) - 1) * span.range.size();
  }
  for (size_t index = 0; index < prefixes.memberships.size(); ++index) {
    bounds.own_keys =
        std::max(bounds.own_keys, requests[index].tokens() - prefixes.memberships[index].tokens);
  }
  return bounds;
}

// Whether reading so many tokens would take longer than the spans' launches do.
bool RepaysLaunches(const DeviceInfo& device, const AttentionRun& run, int64_t tokens) {
  constexpr int64_t kLaunchBytesOnAProcessor = 32 << 10;
  const SourceSide* sides = run.call.sources[run.passes.front().first_source];
  const int64_t bytes = sides[kKeySide].codec.row_bytes + sides[kValueSide].codec.row_bytes;
  return SaturatingMul(tokens, run.shape.kv_heads * bytes) >=
         kLaunchBytesOnAProcessor * device.processors;
}

// The pieces that put two blocks on each processor.
int64_t WantedPieces(const DeviceInfo& device, const PlanShape& shape) {
  return 2 * device.processors / shape.kv_heads;
}

// Requests nest in a tree, so there are fewer spans than requests, and a query is in one on each
// level. Cutting keys adds at most the wanted pieces.
SpanRoom RoomFor(const DeviceInfo& device, const PlanShape& shape, int64_t piece_queries,
                 int passes = 1) {
  const int64_t requests = FinderRequests(shape);
  const int64_t queries = kMostPrefixLevels * requests * MostMemberQueries(shape);
  const int64_t wanted = WantedPieces(device, shape) / FinderBlocks(shape);
  // One reduction joins the request's own states and all its pieces'.
  const int64_t own_parts = std::max(shape.splits, kMostChosenSplits) + kSourceKinds;
  return {.piece_queries = static_cast<int>(piece_queries),
          .key_pieces =
              static_cast<int>((ReduceParams::kMostParts - own_parts) / kMostPrefixLevels / passes),
          .wanted_pieces = static_cast<int>(wanted),
          .pieces = static_cast<int>(requests - 1 + CeilDiv(queries, piece_queries) + wanted),
          .rows = static_cast<int>(queries + wanted * piece_queries)};
}

// The run of the pieces, without its requests, over the batch's first `passes`. Its kernel is the
// first whose block has all of a span's rows.
AttentionRun RunOfPieces(const DeviceInfo& device, const AttentionRun& batch, int passes,
                         int64_t span_queries) {
  AttentionRun run;
  run.call = batch.call;
  run.shape = batch.shape;
  run.passes.assign(batch.passes.begin(), batch.passes.begin() + passes);
  run.passes.front().splits = 1;
  const int64_t group = run.shape.group();
  run.allows_warp_decode = batch.allows_warp_decode && span_queries * group <= WarpShape::kRows;
  run.decode = span_queries * group <= TilesFor(device, run.shape, true).rows();
  run.requests.max_queries =
      std::min(span_queries, TilesFor(device, run.shape, run.decode).rows() / group);
  run.call.blocks.least_queries = 1;
  run.call.blocks.most_queries = run.requests.max_queries;
  run.call.members = batch.requests.data;
  return run;
}

}  // namespace

Status AttendSharedSpans(Queue& queue, const DeviceInfo& device, const AttentionArgs& args,
                         AttentionRun& run, bool always) {
  const PlanShape& shape = run.shape;
  if (!MaySharePrefixes(args) || run.passes.front().first_source == kNewRows ||
      run.call.blocks.least_queries > MostMemberQueries(shape) ||
      args.queries.shape[1] > std::numeric_limits<int32_t>::max())
    return OkStatus();
  const SharingBounds bounds =
      args.mirrors.empty() ? BoundsOfShape(shape, args.queries.shape[0] * args.queries.shape[1])
                           : BoundsOfMirrors(args);
  if (!always && !RepaysLaunches(device, run, bounds.saved_tokens)) return OkStatus();
  // Where nothing may be shared, a compressed layer's few unsealed pages are not worth a launch.
  const int passes =
      !args.mirrors.empty() && run.passes.size() > 1 && run.passes[1].Has(kUnsealedPages) ? 2 : 1;
  AttentionRun pieces = RunOfPieces(device, run, passes, bounds.span_queries);
  const SpanRoom room = RoomFor(device, shape, pieces.requests.max_queries, passes);
  // The general kernel's blocks have too few rows to share anything.
  if (room.key_pieces == 0 ||
      SelectKernel(queue.gpu().info(), pieces, pieces.passes.front(), &queue.gpu()).kind ==
          KernelKind::kGeneral)
    return OkStatus();

  const int64_t blocks = FinderBlocks(shape);
  // The prefill kernel unpacks codes into shared memory, which takes longer than decoding them
  // twice.
  const bool unpacks = !pieces.decode && pieces.passes.front().centred;
  FindSpansParams find{.requests = run.requests.data,
                       .count = run.requests.count,
                       .options = run.call.options,
                       .page_tokens = static_cast<int>(run.call.page_tokens),
                       .member_queries = static_cast<int>(MostMemberQueries(shape)),
                       .least_members = unpacks ? 3U : 2U,
                       .room = room};
  KVS_ASSIGN(find.shared, queue.Scratch<SharedTokens>(find.count));
  KVS_ASSIGN(find.pieces, queue.Scratch<AttentionRequest>(blocks * room.pieces));
  KVS_ASSIGN(find.rows, queue.Scratch<MemberQuery>(blocks * room.rows));
  KVS_TRY(queue.Launch(find, {blocks}));

  pieces.requests.data = find.pieces;
  pieces.requests.count = blocks * room.pieces;
  pieces.call.member_queries = find.rows;
  // These size the states.
  pieces.call.queries.shape[0] = 1;
  pieces.call.queries.shape[1] = blocks * room.rows;
  KVS_ASSIGN(run.span_states, LaunchPieces(queue, std::move(pieces)));
  run.call.shared = find.shared;
  for (int pass = 0; pass < passes; ++pass) run.passes[pass].shares = true;
  run.shape.max_keys = bounds.own_keys;
  return OkStatus();
}

int64_t MostSharingBytes(const DeviceInfo& device, const PlanShape& shape, int64_t state_width) {
  if (shape.deterministic || shape.naive || shape.max_batch < 2 || MostMemberQueries(shape) == 0)
    return 0;
  // Rows are most where pieces are largest, and pieces where they are smallest. A smaller batch may
  // give all the wanted ones to fewer blocks.
  const int64_t largest = std::min(FinderRequests(shape) * MostMemberQueries(shape),
                                   TilesFor(device, shape, false).rows() / shape.group());
  const int64_t blocks = FinderBlocks(shape);
  const int64_t rows = blocks * (RoomFor(device, shape, largest).rows + largest);
  const int64_t pieces = blocks * (RoomFor(device, shape, 1).pieces + 1);
  const int64_t row_bytes =
      4 * shape.q_heads * States::FloatsFor(state_width) + sizeof(MemberQuery);
  return SaturatingAdd(SaturatingMul(rows, row_bytes), pieces * sizeof(AttentionRequest) +
                                                           shape.max_batch * sizeof(SharedTokens) +
                                                           4 * Queue::kScratchAlignment);
}

}  // namespace kvs::gpu
