#include "gpu/attention/dispatch.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "gpu/attention/warp_decode_params.h"
#include "gpu/runtime/queue.h"

namespace kvs::gpu {
namespace {

constexpr int64_t kPipelineSharedBytes = 166'912;  // An A100's.
constexpr int64_t kAmdSharedBytes = 65'536;
constexpr int64_t kLongestContext = int64_t{1} << 31;
constexpr int64_t kMostChosenSplits = 64;

// 90 for "sm_90" or "sm_90a"; 0 if it is no such name.
int ComputeCapability(absl::string_view name) {
  int capability = 0;
  absl::ConsumeSuffix(&name, "a");
  return absl::ConsumePrefix(&name, "sm_") && absl::SimpleAtoi(name, &capability) ? capability : 0;
}

int64_t CudaSharedBytes(int capability) {
  if (capability == 90 || capability / 10 == 10) return 232'448;
  return capability == 80 || capability == 87 ? kPipelineSharedBytes : 101'376;
}

int PaddedDim(const PlanShape& shape) {
  const int64_t widest = std::max(shape.key_dim, shape.value_dim);
  return widest <= 64 ? 64 : widest <= 128 ? 128 : 256;
}

// Few distinct counts make few graphs.
int64_t RoundToBucket(int64_t splits) {
  for (const int64_t bucket : {1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192}) {
    if (splits <= bucket) return bucket;
  }
  return 256;
}

// The thresholds are those that Modular published for the MI355X.
int64_t HipSplits(int64_t batch, int64_t heads, int64_t keys, int64_t processors) {
  if (keys <= 256) return 1;
  const int64_t cap = heads == 16 && batch >= 8 ? 32 : 64;
  const int64_t pages = CeilDiv(keys, heads == 1 ? 128 : 256);
  const bool full = batch * heads >= processors;
  if (heads == 16 && full && pages >= 8) return RoundToBucket(std::min<int64_t>(pages, 16));
  if (heads < 32 && full) {
    return RoundToBucket(
        std::min(cap, CeilDiv(keys, 256 * std::max<int64_t>(batch * heads / 64, 1))));
  }
  const int64_t blocks = batch * CeilDiv(heads, 32);
  const int64_t one_wave = std::max<int64_t>(processors / blocks, 1);
  const int64_t two_waves = std::max<int64_t>(2 * processors / blocks, 1);
  const int64_t wanted =
      heads == 1 ? two_waves : std::clamp(CeilDiv(pages, 5), one_wave, two_waves);
  return std::min(cap, RoundToBucket(std::min({wanted, pages, cap})));
}

int64_t SplitsWithin(int64_t most, int64_t keys) {
  return std::clamp<int64_t>(std::min(most, keys / kLeastSplitTokens), 1, kMostChosenSplits);
}

bool DecodesByWarps(const DeviceInfo& device, const PlanShape& shape) {
  return IsNvidia(device) && shape.key_dim == PaddedDim(shape) && shape.value_dim == shape.key_dim;
}

// Blocks run in waves, so the best count nearly fills the device's `places` once or a few times.
int64_t SplitsInWaves(int64_t blocks, int64_t places, int64_t keys, int64_t most) {
  constexpr int64_t kStartTokens = 1024;  // That a block could read while it starts and ends.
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

// `blocks` are of TileShape. No length gets more splits than the longest, which sizes a workspace.
int64_t FillingSplits(const DeviceInfo& device, const PlanShape& shape, bool decode,
                      int64_t blocks) {
  blocks = std::clamp<int64_t>(blocks, 1, kLongestContext);
  const int64_t shared_bytes = SharedBytesOf(device);
  int64_t places =
      device.processors * TilesFor(device, shape, decode, Type::kF16).Residents(shared_bytes);
  if (decode && DecodesByWarps(device, shape)) {
    places = device.processors * WarpShape{PaddedDim(shape)}.Residents(shared_bytes);
    if (shape.max_queries * shape.group() > WarpShape::kRows) blocks *= 2;
    // Where it costs little, places are kept for the pass over a compressed cache's newest pages.
    if (places >= 8 * blocks) places -= blocks;
  }
  const int64_t most = SplitsInWaves(blocks, places, kLongestContext, kMostChosenSplits);
  return SplitsInWaves(blocks, places, shape.KeysRead(), most);
}

int64_t RowBlocksOf(const DeviceInfo& device, const PlanShape& shape, bool decode) {
  const int64_t queries =
      decode ? std::min(shape.max_queries, MostDecodingQueries(shape.group())) : shape.max_queries;
  const int rows = TilesFor(device, shape, decode, Type::kF16).rows();
  return SaturatingMul(shape.max_batch, CeilDiv(queries * shape.group(), rows));
}

// A run's states, and the list of its blocks.
int64_t RunBytes(const DeviceInfo& device, const PlanShape& shape, bool decode, int64_t splits) {
  const bool seals = shape.keys.compressed() || shape.values.compressed();
  const int64_t parts = splits + (seals ? 1 : 0);
  const int64_t queries =
      decode ? std::min(shape.max_queries, MostDecodingQueries(shape.group())) : shape.max_queries;
  const int64_t rows = SaturatingMul(shape.max_batch * queries, shape.q_heads);
  const int64_t states =
      SaturatingMul(rows, parts > 1 ? 4 * parts * States::FloatsFor(shape.value_dim) : 0);
  const int64_t list = SaturatingMul(RowBlocksOf(device, shape, decode), sizeof(RowBlock));
  return SaturatingAdd(SaturatingAdd(states, list), 2 * Queue::kScratchAlignment);
}

Dispatch ChooseKernel(const DeviceInfo& device, const PlanShape& shape) {
  const bool decode = shape.max_queries <= MostDecodingQueries(shape.group());
  const bool tiled = RunsTiles(device, shape, decode);
  const std::string word =
      RunsHopper(device, shape, decode) ? "hopper" : KernelWord(device, decode, tiled);
  Dispatch dispatch{absl::StrCat(device.architecture, " ", word, " ", shape.keys.name(), " ",
                                 shape.values.name())};
  dispatch.splits = SplitsFor(device, shape, decode);
  dispatch.workspace_bytes = shape.max_batch * sizeof(AttentionRequest) + Queue::kScratchAlignment;
  PlanShape longest = shape;
  longest.max_keys = kLongestContext;
  longest.window = 0;
  // A plan for prefill serves sequences that decode too.
  for (const bool decoding : {true, false}) {
    if (decode && !decoding) break;
    const int64_t splits = SplitsFor(device, longest, decoding);
    dispatch.max_splits = std::max(dispatch.max_splits, splits);
    dispatch.workspace_bytes =
        SaturatingAdd(dispatch.workspace_bytes, RunBytes(device, shape, decoding, splits));
  }
  if (!IsNvidia(device))
    dispatch.waves_per_eu =
        tiled ? TilesFor(device, shape, decode, Type::kF16).Occupancy(false) : 1;
  return dispatch;
}

bool IsTunedOnGpus(const DeviceInfo&, const Format& format, int64_t dim) {
  return UsesMatrixInstructions(format, dim);
}

}  // namespace

bool IsNvidia(const DeviceInfo& device) { return device.architecture.starts_with("sm_"); }

int64_t SharedBytesOf(const DeviceInfo& device) {
  if (device.shared_bytes > 0) return device.shared_bytes;
  return IsNvidia(device) ? CudaSharedBytes(ComputeCapability(device.architecture))
                          : kAmdSharedBytes;
}

int64_t SharedBytesOfBlock(const DeviceInfo& device, int residents) {
  const int64_t drivers = IsNvidia(device) ? 1024 : 0;  // For each block.
  return (SharedBytesOf(device) + drivers) / residents - drivers;
}

bool HasLittleSharedMemory(const DeviceInfo& device) {
  return !IsNvidia(device) || SharedBytesOf(device) < kPipelineSharedBytes;
}

bool UsesMatrixInstructions(const Format& format, int64_t dim) {
  return format.encoding != Encoding::kF32 && format.encoding != Encoding::kFibTrained &&
         dim % 8 == 0 && dim <= 256;
}

bool RunsTiles(const DeviceInfo& device, const PlanShape& shape, bool decode) {
  return !shape.naive &&
         (device.disabled_kernels & (decode ? kDecodeKernels : kPrefillKernels)) == 0 &&
         UsesMatrixInstructions(shape.keys, shape.key_dim) &&
         UsesMatrixInstructions(shape.values, shape.value_dim);
}

TileShape TilesFor(const DeviceInfo& device, const PlanShape& shape, bool decode, Type type) {
  const int dim = PaddedDim(shape);
  const bool cramped = !IsNvidia(device) || (dim == 128 && HasLittleSharedMemory(device));
  return {decode, type, dim, dim == 256 || (!decode && cramped)};
}

bool RunsHopper(const DeviceInfo& device, const PlanShape& shape, bool decode) {
  const Encoding encoding = shape.keys.encoding;
  // With more heads than its tile has rows, the decode kernel reads the keys more than once.
  const bool enough_rows =
      !decode || shape.group() > TilesFor(device, shape, true, Type::kF16).rows();
  return shape.hopper && !shape.naive && ComputeCapability(device.architecture) == 90 &&
         (device.disabled_kernels & kHopperKernels) == 0 && enough_rows &&
         (encoding == Encoding::kF16 || encoding == Encoding::kBf16) &&
         shape.values.encoding == encoding && UsesMatrixInstructions(shape.keys, shape.key_dim) &&
         UsesMatrixInstructions(shape.values, shape.value_dim) &&
         HopperTilesFor(shape).shared_bytes() <= SharedBytesOf(device);
}

HopperShape HopperTilesFor(const PlanShape& shape) {
  return {shape.keys.encoding == Encoding::kBf16 ? Type::kBf16 : Type::kF16, PaddedDim(shape)};
}

std::string KernelWord(const DeviceInfo& device, bool decode, bool tiled) {
  if (!tiled) return "naive";
  return absl::StrCat(decode ? "decode" : "prefill", HasLittleSharedMemory(device) ? "-small" : "");
}

// Up to two tiles of rows. Above that, prefill's blocks read the keys less often.
int64_t MostDecodingQueries(int64_t group) { return std::max<int64_t>(32 / group, 1); }

int64_t SplitsFor(const DeviceInfo& device, const PlanShape& shape, bool decode) {
  if (shape.splits > 0) return shape.splits;
  if (shape.deterministic)
    return decode ? SplitsWithin(std::min<int64_t>(256 / shape.kv_heads, 32), shape.max_keys) : 1;
  if (RunsHopper(device, shape, decode)) {
    // One of its blocks fills a multiprocessor.
    const int64_t rows = (decode ? 1 : shape.max_queries) * shape.group();
    const int64_t blocks =
        SaturatingMul(shape.max_batch * shape.kv_heads, CeilDiv(rows, HopperShape::kRows));
    return SplitsWithin(device.processors / blocks, shape.KeysRead());
  }
  if (decode && !IsNvidia(device))
    return HipSplits(shape.max_batch, shape.kv_heads, shape.KeysRead(), device.processors);
  return FillingSplits(device, shape, decode,
                       SaturatingMul(RowBlocksOf(device, shape, decode), shape.kv_heads));
}

int64_t ListSplitsFor(const DeviceInfo& device, const PlanShape& shape, int64_t blocks) {
  if (shape.splits > 0) return shape.splits;
  return shape.deterministic ? 1 : FillingSplits(device, shape, true, blocks);
}

const DispatchRules kCudaRules{
    .knows = [](const DeviceInfo& device) { return ComputeCapability(device.architecture) >= 80; },
    .tuned = IsTunedOnGpus,
    .choose = ChooseKernel,
};

const DispatchRules kHipRules{
    .knows =
        [](const DeviceInfo& device) {
          const std::string& name = device.architecture;
          return name == "gfx90a" || name == "gfx942" || name == "gfx1100";
        },
    .tuned = IsTunedOnGpus,
    .choose = ChooseKernel,
};

}  // namespace kvs::gpu
