#include "gpu/attention/dispatch.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "gpu/attention/hopper_params.h"
#include "gpu/attention/select_kernel.h"
#include "gpu/attention/shared_memory.h"
#include "gpu/attention/shared_spans.h"
#include "gpu/sparse/sparse.h"

namespace kvs::gpu {
namespace {

constexpr int64_t kLongestContext = int64_t{1} << 31;
// A deterministic decode ignores the device and the batch, and gives a sequence this many blocks.
constexpr int64_t kFixedBlocks = 256;
constexpr int64_t kMostFixedSplits = 32;

int64_t SplitsWithin(int64_t most, int64_t keys) {
  return std::clamp<int64_t>(std::min(most, keys / kLeastSplitTokens), 1, kMostChosenSplits);
}

int64_t FixedSplitsFor(const PlanShape& shape) {
  return SplitsWithin(std::min(kFixedBlocks / shape.kv_heads, kMostFixedSplits), shape.max_keys);
}

// Blocks run in waves of `places`, so the best split count nearly fills a whole number of waves.
int64_t SplitsInWaves(int64_t blocks, int64_t places, int64_t keys, int64_t most) {
  constexpr int64_t kStartTokens = 1024;  // A block's fixed cost, in tokens read.
  const auto cost = [&](int64_t splits) {
    return SaturatingMul(CeilDiv(SaturatingMul(blocks, splits), places),
                         keys / splits + kStartTokens);
  };
  int64_t best = 1;
  for (int64_t waves = 1; waves <= 3; ++waves) {
    const int64_t splits = SplitsWithin(std::min(waves * places / blocks, most), keys);
    if (cost(splits) < cost(best) - cost(best) / 16) best = splits;
  }
  return best;
}

// Splits that fill the device, given `blocks` blocks of TileShape::rows() rows. No length gets more
// than the longest does, since that sizes a plan's workspace.
int64_t FillingSplits(const DeviceInfo& device, const PlanShape& shape, bool decode,
                      int64_t blocks) {
  blocks = std::clamp<int64_t>(blocks, 1, kLongestContext);
  const int64_t shared_bytes = SharedBytesOf(device);
  int64_t places = device.processors * TilesFor(device, shape, decode).Residents(shared_bytes);
  if (decode && WarpDecodeTakesHeads(device, shape)) {
    places = device.processors * WarpShape{static_cast<int>(shape.key_dim)}.Residents(shared_bytes);
    if (shape.max_queries * shape.group() > WarpShape::kRows) blocks *= 2;
    // Where it costs little, leave room for the pass over a compressed cache's unsealed pages.
    if (places >= 8 * blocks) places -= blocks;
  }
  const int64_t most = SplitsInWaves(blocks, places, kLongestContext, kMostChosenSplits);
  return SplitsInWaves(blocks, places, shape.KeysRead(), most);
}

int64_t MostQueries(const PlanShape& shape, bool decode) {
  return std::min(shape.max_queries, decode ? MostDecodingQueries(shape.group()) : kInt64Max);
}

int64_t RowBlocksOf(const DeviceInfo& device, const PlanShape& shape, bool decode) {
  const int64_t rows = MostQueries(shape, decode) * shape.group();
  return SaturatingMul(shape.max_batch, CeilDiv(rows, TilesFor(device, shape, decode).rows()));
}

// Only these plans take position offsets.
bool MayTurn(const PlanShape& shape) {
  return shape.naive || shape.max_budget > 0 || shape.max_listed > 0;
}

int64_t StateWidth(const PlanShape& shape) {
  return std::max(shape.value_dim, MayTurn(shape) ? shape.key_dim : 0);
}

// A run's states, for so many queries in each sequence, and the list of its blocks.
int64_t RunBytes(const PlanShape& shape, int64_t queries, int64_t parts, int64_t blocks) {
  const int64_t rows = SaturatingMul(shape.max_batch * queries, shape.q_heads);
  const int64_t states = SaturatingMul(rows, 4 * parts * States::FloatsFor(StateWidth(shape)));
  const int64_t list = SaturatingMul(blocks, sizeof(RowBlock));
  return SaturatingAdd(SaturatingAdd(states, list), 2 * Queue::kScratchAlignment);
}

int64_t DenseRunBytes(const DeviceInfo& device, const PlanShape& shape, bool decode,
                      int64_t splits) {
  const bool seals = shape.keys.compressed() || shape.values.compressed();
  const int64_t parts = splits + (seals ? 1 : 0);
  return RunBytes(shape, MostQueries(shape, decode),
                  parts > 1 || (decode && shape.max_batch > 1) ? parts : 0,
                  RowBlocksOf(device, shape, decode));
}

// What runs with lists of positions, or with a budget, take beyond a dense one.
int64_t SelectionBytes(const DeviceInfo& device, const PlanShape& shape) {
  const int64_t blocks = SaturatingMul(shape.max_batch * (shape.max_queries + 1),
                                       CeilDiv(shape.group(), WarpShape::kRows));
  int64_t bytes = 0;
  if (shape.max_listed > 0) {
    const int64_t splits = PlannedListSplits(device, shape);
    bytes = RunBytes(shape, shape.max_queries, splits + 1, blocks);
  }
  if (shape.max_budget == 0) return bytes;
  // The drawn tokens are split as a deterministic call's are. The dense sequences only merge.
  const int64_t splits = FixedSplitsFor(shape);
  for (const int64_t more :
       {RunBytes(shape, shape.SampledQueries(), splits, blocks),
        RunBytes(shape, shape.max_queries, 0, blocks), MostSamplingBytes(shape)})
    bytes = SaturatingAdd(bytes, more);
  return bytes;
}

Dispatch MakeDispatch(const DeviceInfo& device, const PlanShape& shape) {
  const bool decode = shape.max_queries <= MostDecodingQueries(shape.group());
  const KernelKind kind = SelectKernel(device, shape, decode);
  Dispatch dispatch{absl::StrCat(device.architecture, " ", KernelName(device, kind), " ",
                                 shape.keys.name(), " ", shape.values.name())};
  // Whether FlashAttention-3 serves a run also depends on its options, which a plan does not see.
  if (kind == KernelKind::kHopper) {
    PlanShape unasked = shape;
    unasked.requested_kernels = 0;
    absl::StrAppend(&dispatch.kernel, " (else ",
                    KernelName(device, SelectKernel(device, unasked, decode)), ")");
  }
  if (shape.precision != Precision::kDefault) dispatch.kernel += " (ignores precision)";
  dispatch.splits = SplitsFor(device, shape, decode);
  dispatch.workspace_bytes = shape.max_batch * sizeof(AttentionRequest) + Queue::kScratchAlignment;
  // A frequency for each pair of channels, which a sampled run uploads three times.
  if (MayTurn(shape))
    dispatch.workspace_bytes += 3 * (shape.key_dim / 2 * 8 + Queue::kScratchAlignment);
  dispatch.workspace_bytes = SaturatingAdd(dispatch.workspace_bytes, SelectionBytes(device, shape));
  dispatch.workspace_bytes =
      SaturatingAdd(dispatch.workspace_bytes, MostSharingBytes(device, shape, StateWidth(shape)));
  PlanShape longest = shape;
  longest.max_keys = kLongestContext;
  longest.window = 0;
  // A plan for prefill serves sequences that decode too.
  for (const bool decoding : {true, false}) {
    if (decode && !decoding) break;
    const int64_t splits = SplitsFor(device, longest, decoding);
    dispatch.max_splits = std::max(dispatch.max_splits, splits);
    dispatch.workspace_bytes =
        SaturatingAdd(dispatch.workspace_bytes, DenseRunBytes(device, shape, decoding, splits));
  }
  if (!IsNvidia(device))
    dispatch.occupancy =
        kind == KernelKind::kGeneral ? 1 : TilesFor(device, shape, decode).Occupancy();
  return dispatch;
}

bool IsTunedOnGpus(const DeviceInfo&, const Format& format, int64_t dim) {
  return UsesMatrixInstructions(format, dim);
}

}  // namespace

// Up to two tiles of rows. Above that, prefill's blocks read the keys less often.
int64_t MostDecodingQueries(int64_t group) { return std::max<int64_t>(32 / group, 1); }

int64_t SplitsFor(const DeviceInfo& device, const PlanShape& shape, bool decode) {
  if (shape.splits > 0) return shape.splits;
  if (shape.deterministic) return decode ? FixedSplitsFor(shape) : 1;
  if (shape.requested_kernels != 0 && SelectKernel(device, shape, decode) == KernelKind::kHopper) {
    // One of its blocks fills a multiprocessor.
    const int64_t rows = (decode ? 1 : shape.max_queries) * shape.group();
    const int64_t blocks =
        SaturatingMul(shape.max_batch * shape.kv_heads, CeilDiv(rows, HopperShape::kRows));
    return SplitsWithin(device.processors / blocks, shape.KeysRead());
  }
  return FillingSplits(device, shape, decode,
                       SaturatingMul(RowBlocksOf(device, shape, decode), shape.kv_heads));
}

int64_t ListSplitsFor(const DeviceInfo& device, PlanShape shape, int64_t width, int64_t blocks) {
  if (shape.splits > 0) return shape.splits;
  shape.max_queries = 1;
  shape.max_keys = width;
  shape.window = 0;
  return shape.deterministic ? 1 : FillingSplits(device, shape, true, blocks);
}

int64_t PlannedListSplits(const DeviceInfo& device, const PlanShape& shape) {
  const int64_t blocks = SaturatingMul(shape.max_batch * shape.max_queries, shape.kv_heads);
  return ListSplitsFor(device, shape, shape.max_listed, blocks);
}

const DispatchRules kCudaRules{
    .knows = [](const DeviceInfo& device) { return ComputeCapability(device) >= 80; },
    .tuned = IsTunedOnGpus,
    .choose = MakeDispatch,
};

const DispatchRules kHipRules{
    .knows =
        [](const DeviceInfo& device) {
          const std::string& name = device.architecture;
          return name == "gfx90a" || name == "gfx942" || name == "gfx1100";
        },
    .tuned = IsTunedOnGpus,
    .choose = MakeDispatch,
};

}  // namespace kvs::gpu
