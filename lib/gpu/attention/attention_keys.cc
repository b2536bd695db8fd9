// Describes a call as a run: where its keys lie, and the passes that read them.
#include <algorithm>
#include <bit>
#include <limits>

#include "gpu/attention/attention_run.h"
#include "gpu/attention/requests.h"
#include "gpu/pages/gpu_codec.h"

namespace kvs::gpu {
namespace {

SourceSide SideOfPages(const PageKind& kind, const DeviceCodec* codec, const SideLayout& side) {
  if (codec == nullptr || kind.base == nullptr) return {};
  const PageLayout& page = kind.layout;
  SourceSide source{
      CodecViewOf(codec), kind.base + side.rows, {page.bytes, side.row_bytes, page.head_bytes}};
  if (!source.codec.fib()) source.channel_stride = SizeOf(source.codec.type());
  if (side.scales == SideLayout::kAbsent) return source;
  source.scales = kind.base + side.scales;
  std::ranges::copy(std::array{page.bytes, kScaleBytes, page.head_bytes}, source.scale_strides);
  return source;
}

SourceSide SideOfTensor(const TokenTensor& tensor) {
  const Tensor& rows = tensor.rows;
  if (!rows.given()) return {};
  SourceSide source{.codec = CodecViewOf(Format::Of(rows.type), rows.width()),
                    .rows = rows.data,
                    .channel_stride = rows.strides[3],
                    .entries = rows.shape[0],
                    .slots = rows.shape[1]};
  std::copy_n(rows.strides.begin(), 3, source.strides);
  if (tensor.scales.given()) source.scales = tensor.scales.data;
  std::copy_n(tensor.scales.strides.begin(), 3, source.scale_strides);
  return source;
}

bool SourcesAreAlike(const SourceSide (&a)[2], const SourceSide (&b)[2]) {
  return a[kKeySide].codec.encoding == b[kKeySide].codec.encoding &&
         a[kValueSide].codec.encoding == b[kValueSide].codec.encoding;
}

AttentionCall CallOf(const AttentionArgs& args, FaultWord faults) {
  const LayerStorage& layer = *args.layer;
  AttentionCall call;
  call.queries = args.queries;
  call.options = {args, faults};
  call.key_dim = layer.key_dim;
  call.value_dim = layer.value_dim;

  const auto set_pages = [&](SourceKind source, const PageKind& kind) {
    call.sources[source][kKeySide] = SideOfPages(kind, kind.keys, kind.layout.keys);
    call.sources[source][kValueSide] = SideOfPages(kind, kind.values, kind.layout.values);
  };
  const auto set_tensors = [&](SourceKind source, const TokenTensors& tensors) {
    call.sources[source][kKeySide] = SideOfTensor(tensors.keys);
    call.sources[source][kValueSide] = SideOfTensor(tensors.values);
  };
  set_pages(kSealedPages, layer.sealed());
  args.pool.given() ? set_tensors(kUnsealedPages, args.pool)
                    : set_pages(kUnsealedPages, layer.unsealed());
  set_tensors(kNewRows, args.new_rows);
  call.page_tokens = std::min<int64_t>(args.page_tokens(), std::numeric_limits<int32_t>::max());
  if (const auto slots = static_cast<uint64_t>(call.page_tokens); std::has_single_bit(slots))
    call.page_shift = std::countr_zero(slots);
  const PageLayout& sealed = layer.sealed().layout;
  call.mean_offset = sealed.keys.mean - sealed.keys.rows;
  call.mean_type = layer.mean_type;
  call.values_centred = sealed.values.mean != SideLayout::kAbsent;

  call.lists = {args.positions, args.bias};
  call.results = {args.output, args.lse, args.sinks, {}, faults};
  return call;
}

}  // namespace

KeyPasses PassesOf(const AttentionCall& call) {
  const auto compressed = [&](int source) {
    return source == kSealedPages && (call.sources[source][kKeySide].codec.compressed() ||
                                      call.sources[source][kValueSide].codec.compressed());
  };
  KeyPasses passes;
  for (int source = 0; source < kSourceKinds; ++source) {
    const CodecView& keys = call.sources[source][kKeySide].codec;
    if (!keys.given()) continue;
    const bool listed = call.lists.positions.given() && source != kNewRows;
    const bool joins =
        !passes.empty() && !compressed(passes.back().first_source) &&
        passes.back().listed == listed &&
        (source != kNewRows ||
         SourcesAreAlike(call.sources[passes.back().first_source], call.sources[source]));
    if (!joins) {
      passes.emplace_back();
      passes.back().first_source = source;
      passes.back().listed = listed;
      passes.back().centred = source == kSealedPages && keys.compressed();
    }
    passes.back().sources |= 1 << source;
  }
  return passes;
}

StatusOr<AttentionRun> RunOf(Queue& queue, const AttentionArgs& args) {
  AttentionRun run;
  KVS_ASSIGN(run.requests, RequestsOf(queue, args));
  run.call = CallOf(args, queue.faults());
  KVS_ASSIGN(run.call.rope, ResidentRope(queue, args));
  const bool takes_runs =
      args.batch != nullptr && !args.batch->slot_masks.given() && args.sparse == nullptr;
  run.call.marked =
      (args.marked && !takes_runs) || (args.positions.given() && run.call.rope.given());
  run.call.any_offsets = args.marked;
  run.passes = PassesOf(run.call);
  run.call.blocks.span = run.call.blocks.group = static_cast<int>(args.group());
  run.call.blocks.most_queries = run.requests.max_queries;
  if (args.batch != nullptr && !args.batch->query_offsets.given())
    run.call.blocks.least_queries = std::max<int64_t>(run.requests.max_queries, 1);
  PlanShape& shape = run.shape = ShapeOfLayer(*args.layer);
  shape.max_batch = std::max<int64_t>(run.requests.count, 1);
  shape.max_queries = run.requests.max_queries;
  shape.max_keys = run.requests.max_keys;
  shape.q_heads = args.q_heads();
  static_cast<KernelOptions&>(shape) = args;
  // FlashAttention-3 takes a lone pass. Dropping idle passes may leave one, but which are idle
  // depends on the rest of the batch.
  run.wants_hopper = (args.requested_kernels & kHopperKernels) != 0 &&
                     (!args.deterministic || run.passes.size() == 1);
  if (run.wants_hopper && run.passes.size() == 1) {
    shape.keys = shape.values = Format::Of(args.queries.type);
  } else {
    shape.requested_kernels &= ~kHopperKernels;
  }
  if (const Mask& mask = args.mask; mask.causal && !mask.chunk_reveals && !mask.tensor_reveals)
    shape.window = mask.window;
  if (const int64_t window = args.mask.layer_window; args.mask.causal && window > 0)
    shape.window = shape.window > 0 ? std::min(shape.window, window) : window;
  return run;
}

}  // namespace kvs::gpu
