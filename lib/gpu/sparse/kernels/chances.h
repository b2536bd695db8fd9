// Each candidate's chance of being drawn, for one query (LevelChances) or several (JoinedChances).
//
// Both give it as a "step", the amount that it adds to a WalkProgress. Every thread of the block
// must construct them.
#pragma once

#include "gpu/primitives/block_sums.h"
#include "gpu/sparse/kernels/weight_levels.h"

namespace kvs::gpu {

inline constexpr int kDrawThreads = kWeightLevels;
inline constexpr int kThreadTokens = kWalkTokens / kDrawThreads;  // Consecutive ones of a walk.
inline constexpr int kWalkSumLanes = 8;  // That share the work of one walk's sum.

// A walk's running sum: the count of certain tokens in the high bits, the others' chances below.
struct WalkProgress {
  static constexpr int kCertainShift = 40;
  static constexpr uint64_t kCertain = uint64_t{1} << kCertainShift;
  static constexpr uint64_t kWhole = uint64_t{1} << kChanceBits;

  KVS_DEVICE int certain() const { return static_cast<int>(bits >> kCertainShift); }
  KVS_DEVICE int by_chance() const { return static_cast<int>(bits % kCertain >> kChanceBits); }
  KVS_DEVICE uint32_t fraction() const { return static_cast<uint32_t>(bits % kWhole); }

  uint64_t bits;
};

// The block's shared memory.
struct DrawSlots {
  template <class T>
  static KVS_DEVICE T* Sums() {
    return reinterpret_cast<T*>(Shared<DrawSlots>()->sums);
  }

  uint64_t steps[kWeightLevels];  // Of a token of each level.
  uint64_t sums[kDrawThreads / 32];
};

// Also serves top-k: levels above the k-th weight are certain, and tokens at that level are taken
// in order until the budget is spent.
class LevelChances {
 public:
  // Those of a thread's tokens.
  struct Steps {
    KVS_DEVICE uint64_t operator[](int i) const {
      return Shared<DrawSlots>()->steps[levels.words[i / 4] >> (i % 4 * 8) & 0xFF];
    }

    Chunk levels;
  };

  KVS_DEVICE LevelChances(const Sampling& sampling, const SampledList& list, int query, bool top_k)
      : own_(sampling, list, query) {
    const auto budget = static_cast<int>(sampling.draws[BlockZ()].budget);
    const int level = ThreadIndex();
    int count = 0;
    for (int walk = 0; walk < list.walks(); ++walk)
      count += own_.histograms[walk * kWeightLevels + level];
    int* sums = DrawSlots::Sums<int>();
    const int left =
        budget - (list.tokens - count - SumOverBlock<kDrawThreads>(count, sums).before);
    uint64_t step = left > 0 ? WalkProgress::kWhole : 0;
    if (count <= left) step = WalkProgress::kCertain;
    if (!top_k) step = StepOf(WeightOfLevel(level), count, left);
    Shared<DrawSlots>()->steps[level] = step;
    const int certain =
        BlockReduce<kDrawThreads>(step == WalkProgress::kCertain ? count : 0, Plus(), sums);
    const int64_t room = top_k ? budget : DrawCapacity(1, budget, list.tokens);
    most_by_chance_ = static_cast<int>(room - certain);
  }

  KVS_DEVICE int most_by_chance() const { return most_by_chance_; }
  KVS_DEVICE Steps From(int first) const { return {Read<Chunk>(own_.levels + first)}; }
  KVS_DEVICE uint64_t At(int candidate) const {
    return Shared<DrawSlots>()->steps[own_.levels[candidate]];
  }

  // One of kWalkSumLanes parts of the sum of a walk's steps.
  KVS_DEVICE uint64_t PartOfSum(int walk, int part) const {
    uint64_t sum = 0;
    for (int level = part * 8; level < kWeightLevels; level += 8 * kWalkSumLanes) {
      const auto chunk = Read<Chunk>(&own_.histograms[walk * kWeightLevels + level]);
      KVS_UNROLL
      for (int i = 0; i < 8; ++i)
        sum +=
            (chunk.words[i / 2] >> (i % 2 * 16) & 0xFFFF) * Shared<DrawSlots>()->steps[level + i];
    }
    return sum;
  }

 private:
  // Solves sum(min(1, c * weight)) = budget for c. That sum is the minimum of 256 lines in c, one
  // for each level above which tokens are certain, so c is the largest at which a line meets the
  // budget. `left` is the budget less the tokens above this thread's level.
  static KVS_DEVICE uint64_t StepOf(float weight, int count, int left) {
    constexpr float kRoomForRounding = 1 - 0x1p-16F;
    auto* sums = DrawSlots::Sums<float>();
    const float own = weight * static_cast<float>(count);
    const float up_to_here = SumOverBlock<kDrawThreads>(own, sums).before + own;
    const float meeting = up_to_here > 0 ? static_cast<float>(left) / up_to_here : 0;
    const float chance =
        BlockReduce<kDrawThreads>(meeting, Larger(), sums) * kRoomForRounding * weight;
    if (chance >= 1 - 0x1p-20F) return WalkProgress::kCertain;
    return static_cast<uint64_t>(Larger()(static_cast<int>(chance * 0x1p24F), 1));
  }

  QueryLevels own_;
  int most_by_chance_;
};

// What the join step leaves: a word for each token, in which kWhole means certain.
struct JoinedList {
  static KVS_DEVICE uint64_t StepOf(uint32_t chance) {
    return chance == WalkProgress::kWhole ? WalkProgress::kCertain : chance;
  }

  KVS_DEVICE JoinedList(const Sampling& sampling, const SampledList& list)
      : chances(sampling.estimates + list.number * sampling.quads() * sampling.stride),
        walk_sums(sampling.walk_sums + list.number * sampling.walks()) {}

  uint32_t* chances;    // [candidates]
  uint64_t* walk_sums;  // [walks], of the steps.
};

class JoinedChances {
 public:
  struct Steps {
    KVS_DEVICE uint64_t operator[](int i) const {
      return JoinedList::StepOf(chances[i / 4].words[i % 4]);
    }

    Chunk chances[kThreadTokens / 4];
  };

  KVS_DEVICE JoinedChances(const Sampling& sampling, const SampledList& list)
      : joined_(sampling, list) {
    int certain = 0;
    for (int walk = ThreadIndex(); walk < list.walks(); walk += kDrawThreads)
      certain += WalkProgress{joined_.walk_sums[walk]}.certain();
    certain = BlockReduce<kDrawThreads>(certain, Plus(), DrawSlots::Sums<int>());
    const int64_t room = DrawCapacity(list.queries(), sampling.draws[BlockZ()].budget, list.tokens);
    most_by_chance_ = static_cast<int>(room - certain);
  }

  KVS_DEVICE int most_by_chance() const { return most_by_chance_; }
  KVS_DEVICE Steps From(int first) const {
    Steps steps;
    KVS_UNROLL
    for (int i = 0; i < kThreadTokens; i += 4)
      steps.chances[i / 4] = Read<Chunk>(joined_.chances + first + i);
    return steps;
  }
  KVS_DEVICE uint64_t At(int candidate) const {
    return JoinedList::StepOf(joined_.chances[candidate]);
  }
  KVS_DEVICE uint64_t PartOfSum(int walk, int part) const {
    return part == 0 ? joined_.walk_sums[walk] : 0;
  }

 private:
  JoinedList joined_;
  int most_by_chance_;
};

}  // namespace kvs::gpu
