#include "gpu/attention/attention.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "backend/mask_cover.h"
#include "backend/sparse_args.h"
#include "gpu/attention/attention_run.h"
#include "gpu/attention/dispatch.h"
#include "gpu/attention/hopper.h"

namespace kvs::gpu {
namespace {

// A first prompt has nothing but its own keys, so it needs no states.
void DropIdlePasses(const AttentionArgs& args, KeyPasses& passes) {
  const auto has_pages = [](const AttentionRequest& request) { return request.paged_tokens > 0; };
  if (args.requests.empty() || std::ranges::any_of(args.requests, has_pages)) return;
  while (passes.size() > 1 && !passes.front().Has(kNewRows)) passes.erase(passes.begin());
}

StatusOr<AttentionRun> RunOf(Queue& queue, const AttentionArgs& args) {
  AttentionRun run;
  KVS_ASSIGN(run.requests, RequestsOf(queue, args));
  run.call = CallOf(args, queue.faults());
  run.passes = PassesOf(run.call);
  run.call.blocks.span = run.call.blocks.group = static_cast<int>(args.group());
  run.call.blocks.most_queries = run.requests.max_queries;
  PlanShape& shape = run.shape;
  shape.max_batch = std::max<int64_t>(run.requests.count, 1);
  shape.max_queries = run.requests.max_queries;
  shape.max_keys = run.requests.max_keys;
  shape.q_heads = args.q_heads();
  shape.kv_heads = args.layer->heads;
  shape.key_dim = args.layer->key_dim;
  shape.value_dim = args.layer->value_dim;
  shape.splits = args.splits;
  shape.deterministic = args.deterministic;
  shape.naive = args.naive;
  shape.hopper = args.hopper && run.passes.size() == 1;
  if (shape.hopper) shape.keys = shape.values = Format::Of(args.queries.type);
  if (const Mask& mask = args.mask; mask.causal && !mask.chunk_reveals && !mask.tensor_reveals)
    shape.window = mask.window;
  if (const int64_t window = args.mask.layer_window; args.mask.causal && window > 0)
    shape.window = shape.window > 0 ? std::min(shape.window, window) : window;
  return run;
}

// Sequences that decode go to one kernel, and the others to another. `device` and `limits` decide
// the splits.
Status AttendDensely(Queue& queue, const AttentionArgs& args, const AttentionRun& all,
                     const DeviceInfo& device, const PlanShape& limits) {
  const int64_t most_decoding = MostDecodingQueries(args.group());
  const auto decodes = [&](const AttentionRequest& request) {
    return request.queries.count > 0 && request.queries.count <= most_decoding;
  };
  for (const bool decode : {false, true}) {
    AttentionRun run = all;
    RowBlocks& blocks = run.call.blocks;
    if (decode && !args.requests.empty() && std::ranges::none_of(args.requests, decodes)) continue;
    if (decode) blocks.most_queries = std::min(blocks.most_queries, most_decoding);
    if (!decode) blocks.least_queries = std::max(blocks.least_queries, most_decoding + 1);
    if (blocks.most_queries < blocks.least_queries) continue;
    run.decode = decode;
    run.passes.front().splits = static_cast<int>(SplitsFor(device, limits, decode));
    DropIdlePasses(args, run.passes);
    // Which passes are idle depends on the rest of the batch.
    if (args.hopper && (!args.deterministic || all.passes.size() == 1)) {
      KVS_ASSIGN(run.hopper, HopperShapeFor(queue.gpu(), run));
    }
    KVS_TRY(LaunchRun(queue, std::move(run)));
  }
  return OkStatus();
}

// Each query has lists of its own, and so blocks of its own.
Status AttendLists(Queue& queue, const AttentionArgs& args, AttentionRun run) {
  RowBlocks& blocks = run.call.blocks;
  blocks.by_query = true;
  if (args.positions.shape[1] > args.layer->heads) blocks.span = 1;
  run.shape.max_queries = 1;
  run.shape.max_keys = args.positions.width();
  run.shape.window = 0;
  const int64_t lists = SaturatingMul(args.queries.shape[1], args.q_heads() / blocks.span);
  run.passes.front().splits = static_cast<int>(ListSplitsFor(queue.gpu().info(), run.shape, lists));
  return LaunchRun(queue, std::move(run));
}

StatusOr<AttentionRun> RunOfBatch(Queue& queue, AttentionArgs args, const CallerBatch& batch) {
  KVS_ASSIGN(args.resident, MakeRequests(queue, args, batch));
  KVS_ASSIGN(AttentionRun run, RunOf(queue, args));
  if (!batch.query_offsets.given())
    run.call.blocks.least_queries = std::max<int64_t>(run.requests.max_queries, 1);
  return run;
}

AttentionArgs WithOwnSplits(AttentionArgs args) {
  args.deterministic = true;
  args.splits = 0;
  return args;
}

}  // namespace

Status CheckMasks(const AttentionArgs& args) {
  if (!args.mask_tensor.values.given()) return OkStatus();
  for (const AttentionRequest& request : args.requests) KVS_TRY(CheckMaskCovers(args, request));
  return OkStatus();
}

Status Attend(Queue& queue, const AttentionArgs& args) {
  KVS_ASSIGN(const AttentionRun run, RunOf(queue, args));
  if (args.positions.given()) return AttendLists(queue, args, run);
  return AttendDensely(queue, args, run, queue.gpu().info(), run.shape);
}

Status AttendCallerKeys(Queue& queue, const AttentionArgs& args, const CallerBatch& batch) {
  KVS_ASSIGN(const AttentionRun run, RunOfBatch(queue, args, batch));
  return AttendDensely(queue, args, run, queue.gpu().info(), run.shape);
}

Status AttendPlanned(Queue& queue, const AttentionArgs& args, const CallerBatch& batch,
                     const PlanShape& shape, const Workspace& workspace) {
  KVS_ASSIGN(const AttentionRun run, RunOfBatch(queue, args, batch));
  DeviceInfo planned = queue.gpu().info();
  planned.processors = workspace.workers;
  return AttendDensely(queue, args, run, planned, shape);
}

Status AttendUnsampled(Queue& queue, const AttentionArgs& args, const SparseRequest* draws) {
  KVS_ASSIGN(AttentionRun run, RunOf(queue, WithOwnSplits(args)));
  run.call.left_out = draws;
  return AttendDensely(queue, args, run, queue.gpu().info(), run.shape);
}

Status AttendDrawn(Queue& queue, const AttentionArgs& args, const DrawnTokens& drawn) {
  KVS_ASSIGN(AttentionRun run, RunOf(queue, WithOwnSplits(args)));
  const auto lists_of = [&](const void* data, Type type) {
    const int64_t heads = args.layer->heads;
    return Tensor{"",
                  static_cast<uint8_t*>(const_cast<void*>(data)),
                  type,
                  3,
                  {run.requests.count, heads, drawn.capacity},
                  {4 * heads * drawn.capacity, 4 * drawn.capacity, 4}};
  };
  run.call.lists = {lists_of(drawn.positions, Type::kI32), lists_of(drawn.bias, Type::kF32),
                    drawn.counts, true};
  run.call.results.sinks = {};
  run.others = drawn.others;
  run.others_lse = drawn.others_lse;
  run.sampled_share = drawn.sampled_share;

  AttentionRun dense = run;
  dense.passes.clear();
  dense.call.blocks.least_queries = kMaxSparseQueries + 1;
  KVS_TRY(LaunchRun(queue, std::move(dense)));

  run.passes = PassesOf(run.call);
  run.passes.resize(1);
  run.call.blocks.most_queries = kMaxSparseQueries;
  run.shape.max_keys = drawn.capacity;
  run.passes.front().splits = static_cast<int>(SplitsFor(queue.gpu().info(), run.shape, true));
  return LaunchRun(queue, std::move(run));
}

std::string AttentionKernelName(const Gpu& gpu, const LayerStorage& layer) {
  const PageKind& kind = layer.kinds[layer.sealed().keys != nullptr ? 1 : 0];
  PlanShape shape;
  shape.key_dim = layer.key_dim;
  shape.value_dim = layer.value_dim;
  shape.keys = kind.keys->codec().format;
  shape.values = kind.values->codec().format;
  shape.naive = kind.layout.values.mean != SideLayout::kAbsent;
  const bool bf16 =
      shape.keys.encoding == Encoding::kBf16 || shape.values.encoding == Encoding::kBf16;
  const DeviceInfo& device = gpu.info();
  const auto word = [&](bool decode) {
    const TileShape tiles = TilesFor(device, shape, decode, bf16 ? Type::kBf16 : Type::kF16);
    return KernelWord(device, decode, RunsTiles(device, shape, decode) && HasTiles(gpu, tiles));
  };
  return absl::StrCat(device.architecture, " ", word(true), "/", word(false), " ",
                      shape.keys.name(), " ", shape.values.name());
}

}  // namespace kvs::gpu
