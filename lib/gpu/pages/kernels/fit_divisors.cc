// Fits or checks the divisors of one head. A thread sums eight channels, in the order of the
// tokens.
#include "codec/levelling.h"
#include "gpu/pages/kernels/page_writes.h"

namespace kvs::gpu {
namespace {

struct FitDivisorsKernel : KernelOf<FitDivisorsParams, 128> {
  static KVS_DEVICE void Run(const Params& params) {
    const int dim = params.layer.key_dim;
    auto* const spreads = Shared<float>();
    float* const magnitudes = spreads + dim;
    for (int64_t index = BlockX(); index < params.count; index += GridX()) {
      const DivisorFit& fit = params.Fit(index);
      if (params.resident.Done(index, params.count) || fit.pages() == 0) continue;
      for (int first = 8 * ThreadIndex(); first < dim; first += 8 * kThreads)
        Measure(params, fit, first, spreads, magnitudes);
      SyncBlock();
      const ChannelSpreads channels(spreads, magnitudes, dim);
      for (int i = ThreadIndex(); i < dim; i += kThreads) {
        if (fit.divisors != nullptr) {
          fit.divisors[int64_t{BlockY()} * dim + i] =
              channels.Divisor(i, params.layer.rope.Partner(i));
        } else if (channels.NeedsDivisor(i)) {
          Report(params.faults, Fault::kOutlier);
        }
      }
      SyncBlock();
    }
  }

  static KVS_DEVICE void Measure(const Params& params, const DivisorFit& fit, int first,
                                 float* spreads, float* magnitudes) {
    ChannelSums sums[8];
    for (int sample = 0; sample < fit.samples(); ++sample) {
      const PageWrite page = fit.Sample(sample);
      const SlotBits slots = fit.Slots(sample);
      for (int slot = 0; slot < kPageTokens; ++slot) {
        if (!HasSlot(slots, slot)) continue;
        const Octet key = UnsealedOctet(params, page, PageSide::kKeys, BlockY(), slot, first);
        KVS_UNROLL
        for (int i = 0; i < 8; ++i) sums[i].Add(key.values[i]);
      }
      KVS_UNROLL
      for (ChannelSums& channel : sums) channel.EndPage(CountSlots(slots));
    }
    KVS_UNROLL
    for (int i = 0; i < 8; ++i) {
      spreads[first + i] = sums[i].spread();
      magnitudes[first + i] = sums[i].magnitude();
    }
  }
};

const KernelList<FitDivisorsKernel> kFitDivisorsKernels;

}  // namespace
}  // namespace kvs::gpu
