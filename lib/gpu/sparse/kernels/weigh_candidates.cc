// From estimated scores to each query's weights. Errors here add variance and not bias, since
// attention divides by the very chance that the draw used.
#include <numbers>

#include "gpu/primitives/collectives.h"
#include "gpu/sparse/kernels/weight_levels.h"

namespace kvs::gpu {
namespace {

// A token's weight is the sum, over a query's rows, of its estimated share of a row's attention.
struct WeighCandidatesKernel : KernelOf<WeighCandidatesParams, kWeightLevels> {
  struct Slots {
    uint32_t histogram[kWeightLevels];
    float largest[kThreads / 32];
  };

  static constexpr int kSharedBytes = sizeof(Slots);
  static constexpr int kOccupancy = 4;
  static constexpr int kWalkSpans = kWalkTokens / kSpanTokens;
  static_assert(kThreads == kScanThreads);

  static KVS_DEVICE const SpanWeight* SpansOf(const Sampling& sampling, const SampledList& list,
                                              int row) {
    return sampling.span_weights + (list.number * sampling.rows + row) * sampling.spans();
  }

  // Writes the estimated log-sum-exp of each of the query's rows, and returns the logarithm of a
  // bound on its weights.
  static KVS_DEVICE float SumRows(const Params& params, const SampledList& list, int query,
                                  float* lses) {
    float largest_share = -kF32Max;
    for (int member = WarpIndex(); member < list.group; member += kThreads / kLanes) {
      const int row = query * list.group + member;
      const SpanWeight* spans = SpansOf(params.sampling, list, row);
      const float exact = std::numbers::log2e_v<float> *
                          Read<float>(params.others_lse.At(0, list.TokenOf(row), list.HeadOf(row)));
      float best = -kF32Max;
      for (int span = LaneIndex(); span < list.spans(); span += kLanes)
        best = fmaxf(best, spans[span].max);
      best = WarpReduce(best, Larger());
      const float max = fmaxf(best, exact);
      float sum = LaneIndex() == 0 ? FastExp2(exact - max) : 0;
      for (int span = LaneIndex(); span < list.spans(); span += kLanes)
        sum = fmaf(spans[span].sum, FastExp2(spans[span].max - max), sum);
      sum = WarpReduce(sum, Plus());
      // A row that sees nothing gives no weight.
      const float lse = sum > 0 ? max + log2f(sum) : kInfinity;
      largest_share = fmaxf(largest_share, best - lse);
      if (LaneIndex() == 0) lses[member] = lse;
    }
    return BlockReduce<kThreads>(largest_share, Larger(), Shared<Slots>()->largest) +
           log2f(static_cast<float>(list.group));
  }

  // The levels of the thread's four tokens of a span, a byte each.
  static KVS_DEVICE uint32_t Levels(const Sampling& sampling, const SampledList& list, int query,
                                    int span, const float* lses, float bound) {
    const int begin = query * list.group;
    const int end = begin + list.group;
    const int quad = begin / kScanRows;  // It may hold rows of other queries too.
    const uint32_t* estimates = sampling.estimates +
                                (list.number * sampling.quads() + quad) * sampling.stride +
                                (span * kSpanTokens + 4 * ThreadIndex());
    float weights[4] = {};
    for (int first = quad * kScanRows; first < end;
         first += kScanRows, estimates += sampling.stride) {
      const auto bytes = Read<Chunk>(estimates);
      KVS_UNROLL
      for (int member = 0; member < kScanRows; ++member) {
        const int row = first + member;
        if (row < begin || row >= end) continue;
        const float top = SpansOf(sampling, list, row)[span].max - lses[row - begin] - bound;
        KVS_UNROLL
        for (int token = 0; token < 4; ++token) {
          const uint32_t byte =
              PermuteBytes(bytes.words[token], std::bit_cast<uint32_t>(0x1p23F), 0x7440 + member);
          weights[token] +=
              FastExp2(fmaf(std::bit_cast<float>(byte) - (0x1p23F + 255), 0.125F, top));
        }
      }
    }
    uint32_t levels = 0;
    KVS_UNROLL
    for (int token = 0; token < 4; ++token)
      levels |= static_cast<uint32_t>(LevelOfWeight(weights[token])) << (8 * token);
    return levels;
  }

  static KVS_DEVICE void Run(const Params& params) {
    const Sampling& sampling = params.sampling;
    const SampledList list(sampling);
    const int query = BlockX() % sampling.queries();
    const int share = BlockX() / sampling.queries();
    const int sharers = params.share.For(list.walks());
    if (query >= list.queries() || share >= sharers) return;
    const QueryLevels own(sampling, list, query);
    uint32_t* histogram = Shared<Slots>()->histogram;
    auto* lses = Shared<float>(kSharedBytes);
    const float bound = SumRows(params, list, query, lses);
    for (int walk = share; walk < list.walks(); walk += sharers) {
      histogram[ThreadIndex()] = 0;
      SyncBlock();
      for (int span = walk * kWalkSpans; span < (walk + 1) * kWalkSpans; ++span) {
        const int first = span * kSpanTokens + 4 * ThreadIndex();
        if (first >= list.tokens) break;
        const uint32_t levels = Levels(sampling, list, query, span, lses, bound);
        Write(levels, own.levels + first);
        KVS_UNROLL
        for (int token = 0; token < 4; ++token)
          AtomicAdd(&histogram[levels >> (8 * token) & 0xFF], 1);
      }
      SyncBlock();
      own.histograms[walk * kWeightLevels + ThreadIndex()] =
          static_cast<uint16_t>(histogram[ThreadIndex()]);
    }
  }
};

const KernelList<WeighCandidatesKernel> kWeighCandidatesKernels;

}  // namespace
}  // namespace kvs::gpu
