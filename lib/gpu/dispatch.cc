#include "gpu/dispatch.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace kvs::gpu {
namespace {

// With less than an A100 has, keys and values take turns in one buffer.
constexpr int64_t kPipelineSharedBytes = 166'912;
constexpr int64_t kAmdSharedBytes = 65'536;
constexpr int64_t kLongestContext = int64_t{1} << 31;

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

bool UsesMatrixInstructions(const DeviceInfo&, const Format& format, int64_t dim) {
  return format.encoding != Encoding::kF32 && format.encoding != Encoding::kFibTrained &&
         (dim == 64 || dim == 128 || dim == 256);
}

// Blocks fill the multiprocessors once, and one warp merges at most 32 parts.
int64_t CudaSplits(int64_t batch, int64_t heads, int64_t keys, int64_t processors) {
  return std::min(std::clamp<int64_t>(processors / (batch * heads), 1, 32),
                  std::max<int64_t>(keys / 512, 1));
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

Dispatch ChooseKernel(const DeviceInfo& device, const PlanShape& shape, int64_t shared_bytes,
                      decltype(CudaSplits) splits_for) {
  const bool tuned = UsesMatrixInstructions(device, shape.keys, shape.key_dim) &&
                     UsesMatrixInstructions(device, shape.values, shape.value_dim);
  const bool naive = shape.naive || !tuned;
  const bool decode = shape.max_queries == 1;
  const bool small =
      (device.shared_bytes > 0 ? device.shared_bytes : shared_bytes) < kPipelineSharedBytes;
  const std::string family =
      naive ? "naive" : absl::StrCat(decode ? "decode" : "prefill", small ? "-small" : "");
  Dispatch dispatch{absl::StrCat(device.architecture, " ", family, " ", shape.keys.name(), " ",
                                 shape.values.name())};
  if (!naive && shape.splits > 0) {
    dispatch.splits = dispatch.max_splits = shape.splits;
  } else if (!naive && decode) {
    const int64_t batch = shape.deterministic ? 1 : shape.max_batch;
    dispatch.splits = splits_for(batch, shape.kv_heads, shape.KeysRead(), device.processors);
    dispatch.max_splits = splits_for(batch, shape.kv_heads, kLongestContext, device.processors);
  }
  // The naive kernel keeps every score, and a split keeps its output, maximum and sum.
  const int64_t states = dispatch.max_splits > 1 ? dispatch.max_splits * (shape.value_dim + 2) : 0;
  const int64_t rows = SaturatingMul(shape.max_batch * shape.max_queries, shape.q_heads);
  dispatch.workspace_bytes = SaturatingMul(rows, 4 * (naive ? shape.max_keys : states));
  return dispatch;
}

}  // namespace

const DispatchRules kCudaRules{
    .knows = [](const DeviceInfo& device) { return ComputeCapability(device.architecture) >= 80; },
    .tuned = UsesMatrixInstructions,
    .choose =
        [](const DeviceInfo& device, const PlanShape& shape) {
          return ChooseKernel(device, shape,
                              CudaSharedBytes(ComputeCapability(device.architecture)), CudaSplits);
        },
};

const DispatchRules kHipRules{
    .knows =
        [](const DeviceInfo& device) {
          const std::string& name = device.architecture;
          return name == "gfx90a" || name == "gfx942" || name == "gfx1100";
        },
    .tuned = UsesMatrixInstructions,
    .choose =
        [](const DeviceInfo& device, const PlanShape& shape) {
          Dispatch dispatch = ChooseKernel(device, shape, kAmdSharedBytes, HipSplits);
          // Wider heads need the registers of a second wave.
          dispatch.waves_per_eu = shape.key_dim == 64 || shape.key_dim == 128 ? 2 : 1;
          return dispatch;
        },
};

}  // namespace kvs::gpu
