// From the queries' weights to one draw for them all.
#include "backend/pivotal.h"
#include "gpu/sparse/kernels/chances.h"

namespace kvs::gpu {
namespace {

// The consecutive walks that are this block's.
struct WalkRange {
  KVS_DEVICE WalkRange(const BlockShare& share, const SampledList& list) {
    const int sharers = share.For(list.walks());
    if (BlockX() >= sharers) return;
    begin = static_cast<int>(int64_t{list.walks()} * BlockX() / sharers);
    end = static_cast<int>(int64_t{list.walks()} * (BlockX() + 1) / sharers);
  }

  int begin = 0;
  int end = 0;
};

KVS_DEVICE int FirstOfThread(int walk) {
  return walk * static_cast<int>(kWalkTokens) + kThreadTokens * ThreadIndex();
}

KVS_DEVICE int LowestSetBit(uint32_t bits) {
  return (std::bit_cast<int>(static_cast<float>(bits & -bits)) >> 23) - 127;
}

// Pivotal sampling (backend/pivotal.h), one walk of kWalkTokens at a time.
//
// To place its output, a block needs the earlier walks' counts without running them. So each count
// is fixed first, as the sum of the walk's chances, randomly rounded. The walk then starts with a
// dummy token whose chance makes the sum whole, and which is "taken" if the count was rounded down.
template <class Chances>
class Walker {
 public:
  KVS_DEVICE Walker(const Chances& chances, const SampledList& list, const SparseRule& rule)
      : chances_(chances), list_(list), rule_(rule) {}

  // Counts what the walks before `end` take.
  KVS_DEVICE void SkipTo(int end) {
    uint64_t counts = 0;
    for (int first = 0; first < end; first += kDrawThreads / kWalkSumLanes) {
      const int walk = first + ThreadIndex() / kWalkSumLanes;
      const int part = ThreadIndex() % kWalkSumLanes;
      const uint64_t sum = walk < end ? chances_.PartOfSum(walk, part) : 0;
      const WalkProgress whole = Rounded(WarpReduce<kWalkSumLanes>(sum, Plus()), Seed(walk));
      if (part == 0) counts += static_cast<uint64_t>(whole.certain()) << 32 | whole.by_chance();
    }
    counts = BlockReduce<kDrawThreads>(counts, Plus(), DrawSlots::Sums<uint64_t>());
    certain_ = static_cast<int>(counts >> 32);
    by_chance_ = static_cast<int>(static_cast<uint32_t>(counts));
  }

  // Calls take(candidate, step, place in the list) for each of the thread's tokens that is drawn.
  template <class Take>
  KVS_DEVICE void Walk(int walk, const Take& take) {
    const int first = FirstOfThread(walk);
    const bool real = first < list_.tokens;
    typename Chances::Steps steps{};
    uint64_t sum = 0;
    if (real) {
      steps = chances_.From(first);
      KVS_UNROLL
      for (int i = 0; i < kThreadTokens; ++i) sum += steps[i];
    }
    const BlockSums<uint64_t> sums = SumOverBlock<kDrawThreads>(sum, DrawSlots::Sums<uint64_t>());
    const uint64_t seed = Seed(walk);
    const WalkProgress whole = Rounded(sums.total, seed);
    const uint64_t imaginary = -sums.total % WalkProgress::kWhole;
    const int head_start = WalkProgress{imaginary + sums.total}.by_chance() - whole.by_chance();
    const WalkProgress before{imaginary + sums.before};
    const Events events = real ? EventsOf(steps, before.fraction(), seed) : Events();
    const bool ahead = StartsAhead(events, head_start != 0);

    int certain = certain_ + before.certain();
    int by_chance = by_chance_ + before.by_chance() + (ahead ? 1 : 0) - head_start;
    auto left = static_cast<uint32_t>(WalkTokens(events.hits, events.passes, ahead).taken);
    for (left |= events.certain; left != 0; left &= left - 1) {
      const int candidate = first + LowestSetBit(left);
      const uint64_t step = chances_.At(candidate);
      const bool sure = step == WalkProgress::kCertain;
      if (sure || by_chance < chances_.most_by_chance())
        take(candidate, step, certain + Kept(by_chance));
      certain += sure ? 1 : 0;
      by_chance += sure ? 0 : 1;
    }
    certain_ += whole.certain();
    by_chance_ += whole.by_chance();
  }

  KVS_DEVICE int drawn() const { return certain_ + Kept(by_chance_); }

 private:
  // A bit for each of the thread's tokens. Certain ones add nothing to the sum.
  struct Events {
    uint32_t hits = 0;
    uint32_t passes = 0;
    uint32_t certain = 0;
  };

  static KVS_DEVICE WalkProgress Rounded(uint64_t sum, uint64_t seed) {
    return {sum + seed % WalkProgress::kWhole};
  }

  static KVS_DEVICE Events EventsOf(const typename Chances::Steps& steps, uint32_t fraction,
                                    uint64_t seed) {
    constexpr auto kWhole = static_cast<uint32_t>(WalkProgress::kWhole);
    auto random = static_cast<uint32_t>(MixBits(seed + kGoldenGamma * (ThreadIndex() + 1))) | 1;
    Events events;
    KVS_UNROLL
    for (int i = 0; i < kThreadTokens; ++i, random *= kWalkMultiplier) {
      const uint64_t step = steps[i];
      const auto chance = static_cast<uint32_t>(step);
      const bool passes = fraction + chance >= kWhole;
      const uint32_t denominator = passes ? fraction : kWhole - fraction;
      fraction = (fraction + chance) % kWhole;
      const bool hits = uint64_t{random} * denominator >> 32 < (passes ? fraction : chance);
      events.hits |= (hits ? 1U : 0U) << i;
      events.passes |= (passes ? 1U : 0U) << i;
      events.certain |= (step == WalkProgress::kCertain ? 1U : 0U) << i;
    }
    return events;
  }

  // A thread's tokens either pass the walk's "ahead" state through, or set it whatever it was. So a
  // thread starts in the state that the last earlier setter left.
  static KVS_DEVICE bool StartsAhead(const Events& events, bool head_start) {
    const bool ahead = WalkTokens(events.hits, events.passes, false).ahead;
    const bool settles = ahead == WalkTokens(events.hits, events.passes, true).ahead;
    const int verdict = settles ? 2 * (ThreadIndex() + 1) + (ahead ? 1 : 0) : 0;
    const int last = SumOverBlock<kDrawThreads>(verdict, DrawSlots::Sums<int>(), Larger()).before;
    return last == 0 ? head_start : last % 2 == 1;
  }

  KVS_DEVICE int Kept(int by_chance) const {
    return by_chance < chances_.most_by_chance() ? by_chance : chances_.most_by_chance();
  }

  KVS_DEVICE uint64_t Seed(int walk) const {
    const int64_t position = int64_t{list_.first_page} * kPageTokens + walk * kWalkTokens;
    return rule_.WalkSeed(BlockY(), list_.request.tokens(), position);
  }

  const Chances& chances_;
  const SampledList& list_;
  const SparseRule& rule_;
  int certain_ = 0;  // In the walks so far.
  int by_chance_ = 0;
};

// Gives each token the largest chance that any query does. A thread has the same tokens for each.
struct JoinQueriesKernel : KernelOf<JoinQueriesParams, kDrawThreads> {
  static constexpr int kSharedBytes = sizeof(DrawSlots);
  static constexpr int kOccupancy = 2;

  // Raises the chances of the thread's tokens to chance_of(i), and returns the sum of their steps.
  template <class ChanceOf>
  static KVS_DEVICE uint64_t Raise(uint32_t* chances, bool first_query, const ChanceOf& chance_of) {
    uint64_t sum = 0;
    KVS_UNROLL
    for (int first = 0; first < kThreadTokens; first += 4) {
      Chunk chunk = first_query ? Chunk{} : Read<Chunk>(chances + first);
      KVS_UNROLL
      for (int i = 0; i < 4; ++i) {
        chunk.words[i] = Larger()(chunk.words[i], chance_of(first + i));
        sum += JoinedList::StepOf(chunk.words[i]);
      }
      Write(chunk, chances + first);
    }
    return sum;
  }

  static KVS_DEVICE void Join(const Params& params, const SampledList& list, WalkRange walks,
                              int query) {
    const bool top_k = params.rule.top_k;
    const JoinedList joined(params.sampling, list);
    const LevelChances own(params.sampling, list, query, top_k);
    Walker<LevelChances> walker(own, list, params.rule);  // It finds which ties top-k keeps.
    if (top_k) walker.SkipTo(walks.begin);
    for (int walk = walks.begin; walk < walks.end; ++walk) {
      const int first = FirstOfThread(walk);
      uint32_t kept = 0;
      if (top_k)
        walker.Walk(walk, [&](int candidate, uint64_t, int) { kept |= 1U << (candidate - first); });
      uint64_t sum = 0;
      if (first < list.tokens) {
        const LevelChances::Steps steps = own.From(first);
        sum = Raise(joined.chances + first, query == 0, [&](int i) {
          const uint64_t step = top_k ? (kept >> i & 1) * WalkProgress::kWhole : steps[i];
          return static_cast<uint32_t>(step < WalkProgress::kWhole ? step : WalkProgress::kWhole);
        });
      }
      if (query + 1 < list.queries()) continue;
      sum = BlockReduce<kThreads>(sum, Plus(), DrawSlots::Sums<uint64_t>());
      if (ThreadIndex() == 0) joined.walk_sums[walk] = sum;
    }
  }

  static KVS_DEVICE void Run(const Params& params) {
    const SampledList list(params.sampling);
    const WalkRange walks(params.share, list);
    if (walks.end == 0 || list.queries() == 1) return;
    for (int query = 0; query < list.queries(); ++query) Join(params, list, walks, query);
  }
};

struct DrawTokensKernel : KernelOf<DrawTokensParams, kDrawThreads> {
  static constexpr int kSharedBytes = sizeof(DrawSlots);
  static constexpr int kOccupancy = 3;  // With more it spills on some architectures.

  template <class Chances>
  static KVS_DEVICE void Draw(const Params& params, const SampledList& list, WalkRange walks,
                              const Chances& chances) {
    const DrawnLists& lists = params.lists;
    const auto take = [&](int candidate, uint64_t step, int place) {
      const int64_t at = list.number * lists.capacity + place;
      lists.positions[at] = list.first_page * kPageTokens + candidate;
      lists.biases[at] = step < WalkProgress::kWhole
                             ? -logf(static_cast<float>(static_cast<int>(step)) * 0x1p-24F)
                             : 0;
    };
    Walker<Chances> walker(chances, list, params.rule);
    if (walks.begin > 0) walker.SkipTo(walks.begin);
    for (int walk = walks.begin; walk < walks.end; ++walk) walker.Walk(walk, take);
    if (walks.end == list.walks() && ThreadIndex() == 0) lists.counts[list.number] = walker.drawn();
  }

  static KVS_DEVICE void Run(const Params& params) {
    const Sampling& sampling = params.sampling;
    const SampledList list(sampling);
    const WalkRange walks(params.share, list);
    if (list.tokens == 0 && BlockX() == 0 && ThreadIndex() == 0)
      params.lists.counts[list.number] = 0;
    if (walks.end == 0) return;
    if (list.queries() > 1) return Draw(params, list, walks, JoinedChances(sampling, list));
    Draw(params, list, walks, LevelChances(sampling, list, 0, params.rule.top_k));
  }
};

const KernelList<JoinQueriesKernel, DrawTokensKernel> kDrawTokensKernels;

}  // namespace
}  // namespace kvs::gpu
