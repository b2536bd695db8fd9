// From estimated scores to a draw. Errors in the weights add variance and not bias, since attention
// divides by the very chance that the draw used.
#include <numbers>

#include "gpu/kernels/block_sums.h"
#include "gpu/kernels/sampled_list.h"

namespace kvs::gpu {
namespace {

// A level is a float's exponent and first three bits. The highest is 1.
constexpr int kLevelShift = 20;
constexpr int kLowestLevelBits = (127 << 3) - (kWeightLevels - 1);

KVS_DEVICE int LevelOfWeight(float weight) {
  const auto rounded = static_cast<int>(
      (std::bit_cast<uint32_t>(weight) + (1U << (kLevelShift - 1))) >> kLevelShift);
  const int level = Larger()(rounded - kLowestLevelBits, 0);
  return level < kWeightLevels ? level : kWeightLevels - 1;
}

KVS_DEVICE float WeightOfLevel(int level) {
  return std::bit_cast<float>((level + kLowestLevelBits) << kLevelShift);
}

// A token's weight is the sum over the rows of its estimated share of that row's attention.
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

  // Writes each row's estimated log-sum-exp, and returns the logarithm of a bound on the weights.
  static KVS_DEVICE float SumRows(const Params& params, const SampledList& list, float* lses) {
    float largest_share = -kF32Max;
    for (int row = WarpIndex(); row < list.rows; row += kThreads / kLanes) {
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
      if (LaneIndex() == 0) lses[row] = lse;
    }
    return BlockReduce<kThreads>(largest_share, Larger(), Shared<Slots>()->largest) +
           log2f(static_cast<float>(list.rows));
  }

  // The levels of the thread's four tokens of a span, a byte each.
  static KVS_DEVICE uint32_t Levels(const Sampling& sampling, const SampledList& list, int span,
                                    const float* lses, float bound) {
    const uint32_t* estimates = sampling.estimates +
                                list.number * sampling.quads() * sampling.stride +
                                (span * kSpanTokens + 4 * ThreadIndex());
    float weights[4] = {};
    for (int first = 0; first < list.rows; first += kScanRows, estimates += sampling.stride) {
      const auto bytes = Read<Chunk>(estimates);
      KVS_UNROLL
      for (int member = 0; member < kScanRows; ++member) {
        const int row = first + member;
        if (row >= list.rows) continue;
        const float top = SpansOf(sampling, list, row)[span].max - lses[row] - bound;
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
    const int sharers = params.share.For(list.walks());
    if (BlockX() >= sharers) return;
    uint32_t* histogram = Shared<Slots>()->histogram;
    auto* lses = Shared<float>(kSharedBytes);
    const float bound = SumRows(params, list, lses);
    for (int walk = BlockX(); walk < list.walks(); walk += sharers) {
      histogram[ThreadIndex()] = 0;
      SyncBlock();
      for (int span = walk * kWalkSpans; span < (walk + 1) * kWalkSpans; ++span) {
        const int first = span * kSpanTokens + 4 * ThreadIndex();
        if (first >= list.tokens) break;
        const uint32_t levels = Levels(sampling, list, span, lses, bound);
        Write(levels, sampling.levels + list.number * sampling.stride + first);
        KVS_UNROLL
        for (int token = 0; token < 4; ++token)
          AtomicAdd(&histogram[levels >> (8 * token) & 0xFF], 1);
      }
      SyncBlock();
      sampling.histograms[(list.number * sampling.walks() + walk) * kWeightLevels + ThreadIndex()] =
          static_cast<uint16_t>(histogram[ThreadIndex()]);
    }
  }
};

// How far a walk has come: the certain tokens in its high bits, and the others' chances in the low.
struct WalkProgress {
  static constexpr int kCertainShift = 40;
  static constexpr uint64_t kCertain = uint64_t{1} << kCertainShift;
  static constexpr uint64_t kWhole = uint64_t{1} << kChanceBits;

  KVS_DEVICE int certain() const { return static_cast<int>(bits >> kCertainShift); }
  KVS_DEVICE int by_chance() const { return static_cast<int>(bits % kCertain >> kChanceBits); }

  uint64_t bits;
};

// Top-k is a draw too. The levels above its cut are certain, and the cut's own has a chance of 1
// for as long as the budget lasts.
class Draw {
 public:
  static constexpr int kThreads = kWeightLevels;
  static constexpr int kEach = kWalkTokens / kThreads;

  struct Slots {
    uint64_t steps[kWeightLevels];  // What a token of each level adds to a WalkProgress.
    float biases[kWeightLevels];
    uint64_t sums[kThreads / 32];
  };

  KVS_DEVICE Draw(const DrawTokensParams& params, const SampledList& list)
      : params_(params),
        list_(list),
        slots_(*Shared<Slots>()),
        histograms_(params.sampling.histograms +
                    list.number * params.sampling.walks() * kWeightLevels),
        budget_(static_cast<int>(params.sampling.draws[BlockZ()].budget)) {
    const int level = ThreadIndex();
    int count = 0;
    for (int walk = 0; walk < list.walks(); ++walk)
      count += histograms_[walk * kWeightLevels + level];
    const int above = list.tokens - count - SumOverBlock<kThreads>(count, Sums<int>()).before;
    uint64_t step = above < budget_ ? WalkProgress::kWhole : 0;
    if (above + count <= budget_) step = WalkProgress::kCertain;
    if (!params.rule.top_k) step = StepOf(WeightOfLevel(level), count, above);
    slots_.steps[level] = step;
    const bool by_chance = step > 0 && step < WalkProgress::kWhole;
    slots_.biases[level] =
        by_chance ? -logf(static_cast<float>(static_cast<int>(step)) * 0x1p-24F) : 0;
    const int certain =
        BlockReduce<kThreads>(step == WalkProgress::kCertain ? count : 0, Plus(), Sums<int>());
    const int64_t room = params.rule.top_k ? budget_ : DrawCapacity(budget_, list.tokens);
    most_by_chance_ = static_cast<int>(room - certain);
  }

  // Counts what the walks before `end` draw. Eight lanes take each.
  KVS_DEVICE void SkipTo(int end) {
    constexpr int kTeam = 8;
    uint64_t counts = 0;
    for (int first = 0; first < end; first += kThreads / kTeam) {
      const int walk = first + ThreadIndex() / kTeam;
      uint64_t sum = 0;
      for (int level = ThreadIndex() % kTeam * 8; walk < end && level < kWeightLevels;
           level += 8 * kTeam) {
        const auto chunk = Read<Chunk>(&histograms_[walk * kWeightLevels + level]);
        KVS_UNROLL
        for (int i = 0; i < 8; ++i)
          sum += (chunk.words[i / 2] >> (i % 2 * 16) & 0xFFFF) * slots_.steps[level + i];
      }
      const WalkProgress whole{WarpReduce<kTeam>(sum, Plus()) + Start(walk)};
      if (ThreadIndex() % kTeam == 0)
        counts += static_cast<uint64_t>(whole.certain()) << 32 | whole.by_chance();
    }
    counts = BlockReduce<kThreads>(counts, Plus(), slots_.sums);
    certain_ = static_cast<int>(counts >> 32);
    by_chance_ = static_cast<int>(static_cast<uint32_t>(counts));
  }

  KVS_DEVICE void Walk(int walk) {
    const int first = walk * static_cast<int>(kWalkTokens) + kEach * ThreadIndex();
    const Sampling& sampling = params_.sampling;
    const uint8_t* levels = sampling.levels + list_.number * sampling.stride + first;
    const bool real = first < list_.tokens;
    uint64_t sum = 0;
    Chunk chunk{};
    if (real) {
      chunk = Read<Chunk>(levels);
      KVS_UNROLL
      for (int i = 0; i < kEach; ++i) sum += slots_.steps[LevelIn(chunk, i)];
    }
    const BlockSums<uint64_t> sums = SumOverBlock<kThreads>(sum, slots_.sums);
    const uint64_t start = Start(walk);
    WalkProgress progress{start + sums.before};
    KVS_UNROLL
    for (int i = 0; i < kEach; ++i) {
      const WalkProgress next{progress.bits + (real ? slots_.steps[LevelIn(chunk, i)] : 0)};
      if ((next.bits ^ progress.bits) >= WalkProgress::kWhole)
        Take(first + i, LevelIn(chunk, i), progress);
      progress = next;
    }
    const WalkProgress whole{start + sums.total};
    certain_ += whole.certain();
    by_chance_ += whole.by_chance();
  }

  KVS_DEVICE int drawn() const { return certain_ + Kept(by_chance_); }

 private:
  template <class T>
  KVS_DEVICE T* Sums() const {
    return reinterpret_cast<T*>(slots_.sums);
  }
  static KVS_DEVICE int LevelIn(const Chunk& chunk, int i) {
    return static_cast<int>(chunk.words[i / 4] >> (i % 4 * 8) & 0xFF);
  }
  KVS_DEVICE int Kept(int by_chance) const {
    return by_chance < most_by_chance_ ? by_chance : most_by_chance_;
  }

  // The chances' sum is the least of 256 straight lines in the factor, one for each level above
  // which tokens might be certain. It meets the budget where the last of them does.
  KVS_DEVICE uint64_t StepOf(float weight, int count, int above) const {
    constexpr float kRoomForRounding = 1 - 0x1p-16F;
    const float own = weight * static_cast<float>(count);
    const float up_to_here = SumOverBlock<kThreads>(own, Sums<float>()).before + own;
    const float meeting = up_to_here > 0 ? static_cast<float>(budget_ - above) / up_to_here : 0;
    const float chance =
        BlockReduce<kThreads>(meeting, Larger(), Sums<float>()) * kRoomForRounding * weight;
    if (chance >= 1 - 0x1p-20F) return WalkProgress::kCertain;
    return static_cast<uint64_t>(Larger()(static_cast<int>(chance * 0x1p24F), 1));
  }

  KVS_DEVICE uint64_t Start(int walk) const {
    const int64_t position = int64_t{list_.first_page} * kPageTokens + walk * kWalkTokens;
    return params_.rule.WalkSeed(BlockY(), list_.request.tokens(), position) % WalkProgress::kWhole;
  }

  KVS_DEVICE void Take(int candidate, int level, WalkProgress before) const {
    const int by_chance = by_chance_ + before.by_chance();
    if (slots_.steps[level] != WalkProgress::kCertain && by_chance >= most_by_chance_) return;
    const DrawnLists& lists = params_.lists;
    const int64_t at =
        list_.number * lists.capacity + (certain_ + before.certain() + Kept(by_chance));
    lists.positions[at] = list_.first_page * kPageTokens + candidate;
    lists.biases[at] = slots_.biases[level];
  }

  const DrawTokensParams& params_;
  const SampledList& list_;
  Slots& slots_;
  const uint16_t* histograms_;
  int budget_;
  int most_by_chance_;
  int certain_ = 0;  // In the walks so far.
  int by_chance_ = 0;
};

struct DrawTokensKernel : KernelOf<DrawTokensParams, Draw::kThreads> {
  static constexpr int kSharedBytes = sizeof(Draw::Slots);
  static constexpr int kOccupancy = 4;

  static KVS_DEVICE void Run(const Params& params) {
    const SampledList list(params.sampling);
    const int sharers = params.share.For(list.walks());
    int32_t* count = params.lists.counts + list.number;
    if (list.tokens == 0 && BlockX() == 0 && ThreadIndex() == 0) *count = 0;
    if (BlockX() >= sharers) return;
    const auto begin = static_cast<int>(int64_t{list.walks()} * BlockX() / sharers);
    const auto end = static_cast<int>(int64_t{list.walks()} * (BlockX() + 1) / sharers);
    Draw draw(params, list);
    if (begin > 0) draw.SkipTo(begin);
    for (int walk = begin; walk < end; ++walk) draw.Walk(walk);
    if (end == list.walks() && ThreadIndex() == 0) *count = draw.drawn();
  }
};

const KernelList<WeighCandidatesKernel, DrawTokensKernel> kDrawTokensKernels;

}  // namespace
}  // namespace kvs::gpu
