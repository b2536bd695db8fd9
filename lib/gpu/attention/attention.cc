#include "gpu/attention/attention.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "gpu/attention/dispatch.h"
#include "gpu/attention/merge_params.h"
#include "gpu/attention/select_kernel.h"
#include "gpu/attention/shared_spans.h"
#include "gpu/self_test/self_check.h"

namespace kvs::gpu {
namespace {

// Drops passes with no keys. A first prompt then has one pass, and needs no partial states.
void DropIdlePasses(const AttentionArgs& args, KeyPasses& passes) {
  const auto has_pages = [](const AttentionRequest& request) { return request.paged_tokens > 0; };
  if (args.requests.empty() || std::ranges::any_of(args.requests, has_pages)) return;
  while (passes.size() > 1 && !passes.front().Has(kNewRows)) passes.erase(passes.begin());
}

// A planned run must split as its plan did, to fit its workspace.
DeviceInfo DeviceToSplitFor(const Gpu& gpu, const AttentionArgs& args) {
  DeviceInfo device = gpu.info();
  if (args.plan != nullptr) device.processors = args.workspace.workers;
  return device;
}

// Sequences that decode go to one kernel, and the others to another.
Status AttendDensely(Queue& queue, const AttentionArgs& args, const AttentionRun& all) {
  const Gpu& gpu = queue.gpu();
  const DeviceInfo device = DeviceToSplitFor(gpu, args);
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
    if (decode) KVS_TRY(AttendSharedSpans(queue, device, args, run));
    const PlanShape& limits = args.plan != nullptr ? *args.plan : run.shape;
    run.passes.front().splits = static_cast<int>(SplitsFor(device, limits, decode));
    DropIdlePasses(args, run.passes);
    if (run.wants_hopper &&
        SelectKernel(gpu.info(), run, run.passes.front(), &gpu).kind == KernelKind::kHopper) {
      KVS_ASSIGN(run.wants_hopper, HopperPassesCheck(gpu));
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
  const DeviceInfo device = DeviceToSplitFor(queue.gpu(), args);
  const int64_t lists = SaturatingMul(args.queries.shape[1], args.q_heads() / blocks.span);
  run.passes.front().splits = static_cast<int>(
      args.plan != nullptr ? PlannedListSplits(device, *args.plan)
                           : ListSplitsFor(device, run.shape, args.positions.width(), lists));
  return LaunchRun(queue, std::move(run));
}

AttentionArgs WithOwnSplits(AttentionArgs args) {
  args.deterministic = true;
  args.splits = 0;
  return args;
}

}  // namespace

Status Attend(Queue& queue, const AttentionArgs& args) {
  KVS_ASSIGN(const AttentionRun run, RunOf(queue, args));
  return args.positions.given() ? AttendLists(queue, args, run) : AttendDensely(queue, args, run);
}

Status AttendUnsampled(Queue& queue, const AttentionArgs& args, const SparseRequest* draws) {
  KVS_ASSIGN(AttentionRun run, RunOf(queue, WithOwnSplits(args)));
  run.call.left_out = draws;
  return AttendDensely(queue, args, run);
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
  // A draw can land on an unsealed page among the candidates, which the others have covered.
  if (KeyPass& pass = run.passes.front(); pass.Has(kSealedPages)) pass.sources = 1 << kSealedPages;
  run.call.blocks.most_queries = kMaxSparseQueries;
  run.shape.max_keys = drawn.capacity;
  run.passes.front().splits = static_cast<int>(SplitsFor(queue.gpu().info(), run.shape, true));
  return LaunchRun(queue, std::move(run));
}

Status MergeStates(Queue& queue, const MergeArgs& args) {
  constexpr int64_t kMostBlocks = 1 << 20;
  const int64_t width = std::max<int64_t>(args.output.width(), 1);
  const MergeParams params{args.outputs,  args.lses, args.output,
                           args.lse,      width,     args.output.vectors() * width,
                           queue.faults()};
  return queue.Launch(params,
                      {std::min(CeilDiv(params.threads, MergeParams::kThreads), kMostBlocks)});
}

std::string AttentionKernelName(const Gpu& gpu, const LayerStorage& layer) {
  PlanShape shape = ShapeOfLayer(layer);
  // Only the general kernel takes values that are a slice of centred keys.
  shape.naive = layer.sealed().layout.values.mean != SideLayout::kAbsent;
  const auto name = [&](bool decode) {
    return KernelName(gpu.info(), SelectKernel(gpu.info(), shape, decode, &gpu));
  };
  return absl::StrCat(gpu.info().architecture, " ", name(true), "/", name(false), " ",
                      shape.keys.name(), " ", shape.values.name());
}

}  // namespace kvs::gpu
