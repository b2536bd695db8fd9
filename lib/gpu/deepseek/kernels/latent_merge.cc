// Joins the splits of latent attention, in order, and finishes each head.
#include "gpu/deepseek/kernels/latent_rows.h"
#include "gpu/primitives/compensated_sum.h"

namespace kvs::gpu {
namespace {

struct LatentMergeKernel : KernelOf<LatentMergeParams, kMostLatentSplits> {
  static constexpr int kInFlight = 8;

  struct Memory {
    Four sums[256];
    CosSin angles[512];
    float weights[kMostLatentSplits];
    float slots[kThreads / 32];
  };
  static constexpr int kSharedBytes = sizeof(Memory);

  // A split whose weight is 0 may have written nothing.
  static KVS_DEVICE Four WeightedSum(const Four* partials, int stride, const float* weights,
                                     int splits) {
    CompensatedSum sums[4];
    KVS_NO_UNROLL
    for (int first = 0; first < splits; first += kInFlight) {
      Four loaded[kInFlight] = {};
      KVS_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        if (weights[first + i] != 0) loaded[i] = partials[int64_t{first + i} * stride];
      }
      KVS_UNROLL
      for (int i = 0; i < kInFlight; ++i) {
        KVS_UNROLL
        for (int j = 0; j < 4; ++j) sums[j].Add(weights[first + i] * loaded[i].values[j]);
      }
    }
    return {{sums[0].value, sums[1].value, sums[2].value, sums[3].value}};
  }

  static KVS_DEVICE void Run(const Params& params) {
    const LatentResults& results = params.results;
    Memory& memory = *Shared<Memory>();
    const int heads = static_cast<int>(results.output.shape[1]);
    const int row = BlockX() / heads;
    if (IsUnusedRow(params.owners, row)) return;
    const int64_t first = int64_t{BlockX()} * results.splits;
    const LatentState own =
        ThreadIndex() < results.splits ? results.states[first + ThreadIndex()] : LatentState();
    FillOutputRope(results, row, memory.angles, kThreads);
    const float max = BlockReduce<kThreads>(own.max, Larger(), memory.slots);
    const float weight = own.sum == 0 ? 0 : exp2f(own.max - max);
    memory.weights[ThreadIndex()] = weight;
    const float sum = BlockReduce<kThreads>(own.sum * weight, Plus(), memory.slots);

    const int fours = results.partial_width() / 4;
    const Four* partials = reinterpret_cast<const Four*>(results.partials) + first * fours;
    KVS_NO_UNROLL
    for (int i = ThreadIndex(); i < fours; i += kThreads)
      memory.sums[i] = WeightedSum(partials + i, fours, memory.weights, results.splits);
    SyncBlock();
    FinishLatentHead(results, row, BlockX() % heads, {max, sum}, memory.angles,
                     {ThreadIndex(), kThreads},
                     [&](int channel) { return memory.sums[channel / 4].values[channel % 4]; });
  }
};

const KernelList<LatentMergeKernel> kLatentMergeKernels;

}  // namespace
}  // namespace kvs::gpu
