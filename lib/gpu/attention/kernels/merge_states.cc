#include "gpu/attention/merge_params.h"

#include "gpu/primitives/compensated_sum.h"
#include "gpu/primitives/strided_octets.h"

namespace kvs::gpu {
namespace {

struct MergeKernel : KernelOf<MergeParams, MergeParams::kThreads> {
  static KVS_DEVICE void Run(const Params& params) {
    for (int64_t at = int64_t{BlockX()} * kThreads + ThreadIndex(); at < params.threads;
         at += int64_t{GridX()} * kThreads) {
      const int64_t vector = at / params.width;
      const int64_t row = vector / params.output.shape[1];
      Merge(params, row, vector - row * params.output.shape[1], at - vector * params.width);
    }
  }

  static KVS_DEVICE void Merge(const Params& params, int64_t row, int64_t head, int64_t channel) {
    const int64_t parts = params.outputs.shape[0];
    const auto lse = [&](int64_t part) { return Read<float>(params.lses.At(part, row, head)); };
    float max = -kF32Max;
    for (int64_t part = 0; part < parts; ++part) {
      if (IsFinite(lse(part))) max = fmaxf(max, lse(part));
      if (channel == 0 && !(lse(part) < kInfinity)) Report(params.faults, Fault::kValue);
    }
    CompensatedSum total;
    for (int64_t part = 0; part < parts; ++part)
      total.Add(IsFinite(lse(part)) ? expf(lse(part) - max) : 0);
    const float sum = total.value;
    if (channel == 0 && params.lse.given())
      Write(sum == 0 ? -kInfinity : max + logf(sum), params.lse.At(row, head));
    if (channel >= params.output.shape[2]) return;
    CompensatedSum merged;
    for (int64_t part = 0; part < parts; ++part) {
      const float value =
          ReadFloat(params.outputs.type, params.outputs.At(part, row, head), channel);
      merged.Add(IsFinite(lse(part)) ? expf(lse(part) - max) / sum * value : 0);
    }
    WriteFloat(params.output.type, AsResult(merged.value), params.output.At(row, head), channel);
  }
};

const KernelList<MergeKernel> kMergeKernels;

}  // namespace
}  // namespace kvs::gpu
