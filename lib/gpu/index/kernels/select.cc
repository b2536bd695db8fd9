#include "gpu/index/top_k_params.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "gpu/primitives/block_sums.h"
#include "gpu/primitives/elements.h"

namespace kvs::gpu {
namespace {

constexpr uint32_t kScoreSign = 1U << 31;

KVS_DEVICE uint64_t RankOf(float score, int64_t column) {
  const auto bits = std::bit_cast<uint32_t>(score);
  const uint32_t size = bits & ~kScoreSign;
  const uint32_t ordered = bits > kScoreSign ? kScoreSign - size : kScoreSign + size;
  if (size > std::bit_cast<uint32_t>(kInfinity)) return 0;
  return uint64_t{ordered} << 32 | ~static_cast<uint32_t>(column);
}

KVS_DEVICE float ScoreOfRank(uint64_t rank) {
  const auto ordered = static_cast<uint32_t>(rank >> 32);
  return std::bit_cast<float>(ordered >= kScoreSign ? ordered - kScoreSign : 0 - ordered);
}

class RankedRow {
 public:
  KVS_DEVICE RankedRow(const TopKOutput& output, int64_t row)
      : output_(output), wanted_(kInt64Max) {
    const Tensor& indices = output.indices;
    const int64_t outer = indices.rank == 3 ? row / indices.shape[1] : row;
    const int64_t inner = indices.rank == 3 ? row % indices.shape[1] : 0;
    indices_ = indices.At(outer, inner);
    values_ = output.values.given() ? output.values.At(outer, inner) : nullptr;
    if (output.wanted != nullptr) wanted_ = output.wanted[inner];
  }

  KVS_DEVICE void Put(int64_t place, uint64_t rank) const {
    const bool filled = rank != 0 && place < wanted_;
    const Type type = output_.indices.type;
    WriteInteger(type, filled ? output_.first_index + ~static_cast<uint32_t>(rank) : -1,
                 indices_ + place * SizeOf(type));
    if (values_ != nullptr) Write(filled ? ScoreOfRank(rank) : -kInfinity, values_ + 4 * place);
  }

 private:
  const TopKOutput& output_;
  int64_t wanted_;
  uint8_t* indices_;
  uint8_t* values_;
};

// Candidates for the best `keep` ranks. When it fills, it drops most of the losers and raises the
// threshold (`floor`) for later ones. Every thread must make every call.
class Shortlist {
 public:
  static constexpr int kThreads = kTopKThreads;
  static constexpr int kOffered = 16;  // By each thread at once.

  struct State {
    uint64_t slots[kThreads / 32];
    uint32_t bins[kThreads];
    uint32_t tickets;
    uint32_t cut_bin;
    uint32_t above_cut;
    uint32_t from_cut;
  };

  KVS_DEVICE Shortlist(int capacity, int keep)
      : state_(*Shared<State>()),
        ranks_(Shared<uint64_t>(sizeof(State))),
        capacity_(capacity),
        keep_(keep) {
    if (ThreadIndex() == 0) state_.tickets = 0;
    SyncBlock();
  }

  KVS_DEVICE uint64_t operator[](int64_t place) const { return place < count_ ? ranks_[place] : 0; }

  KVS_DEVICE void Offer(uint64_t (&offered)[kOffered]) {
    for (;;) {
      KVS_UNROLL
      for (uint64_t& rank : offered) {
        if (rank >= floor_ && Add(rank)) rank = 0;
      }
      CountTickets();
      if (count_ <= capacity_) return;
      count_ = capacity_;
      Trim(keep_ + (capacity_ - keep_) / 4);
    }
  }

  // Leaves the best `keep`, and no more than `most` in all.
  KVS_DEVICE void Trim(int most) {
    if (count_ <= most) return;
    RaiseFloor(most);
    if (ThreadIndex() == 0) state_.tickets = 0;
    constexpr int kMoved = 4;
    for (int first = ThreadIndex(); first < count_ + ThreadIndex(); first += kMoved * kThreads) {
      uint64_t moved[kMoved];
      KVS_UNROLL
      for (int i = 0; i < kMoved; ++i) moved[i] = (*this)[first + i * kThreads];
      SyncBlock();
      KVS_UNROLL
      for (const uint64_t rank : moved) {
        if (rank >= floor_) Add(rank);
      }
    }
    CountTickets();
  }

  // A bitonic network whose comparisons all point one way, so that it needs no padding.
  KVS_DEVICE void Sort() const {
    for (int half = 1; half < count_; half *= 2) {
      for (int stride = half; stride > 0; stride /= 2) {
        const int flip = stride == half ? 2 * half - 1 : stride;
        for (int pair = ThreadIndex();; pair += kThreads) {
          const int first = 2 * pair - (pair & (stride - 1));
          if (first >= count_) break;
          const uint64_t earlier = ranks_[first];
          const uint64_t later = (*this)[first ^ flip];
          if (earlier >= later) continue;
          ranks_[first] = later;
          ranks_[first ^ flip] = earlier;
        }
        SyncBlock();
      }
    }
  }

 private:
  KVS_DEVICE bool Add(uint64_t rank) const {
    const auto ticket = static_cast<int>(AtomicAdd(&state_.tickets, 1));
    if (ticket < capacity_) ranks_[ticket] = rank;
    return ticket < capacity_;
  }

  KVS_DEVICE void CountTickets() {
    SyncBlock();
    count_ = static_cast<int>(state_.tickets);
    SyncBlock();
  }

  // Radix select: histograms the range that holds the `keep`-th best, narrows it to a bin, repeats.
  KVS_DEVICE void RaiseFloor(int most) {
    uint64_t high = 0;
    uint64_t inverted_low = 0;
    for (int place = ThreadIndex(); place < count_; place += kThreads) {
      high = Larger()(high, ranks_[place]);
      inverted_low = Larger()(inverted_low, ~ranks_[place]);
    }
    floor_ = ~BlockReduce<kThreads>(inverted_low, Larger(), state_.slots);
    uint64_t range = BlockReduce<kThreads>(high, Larger(), state_.slots) - floor_;
    for (uint32_t above = 0;;) {
      uint64_t bin_range = range / kThreads;
      KVS_UNROLL
      for (int reach = 1; reach < 64; reach *= 2) bin_range |= bin_range >> reach;
      const int shift = CountBits(bin_range);
      FindCut(range, shift, above);
      const uint64_t skipped = uint64_t{state_.cut_bin} << shift;
      floor_ += skipped;
      range = std::min(range - skipped, bin_range);
      above = state_.above_cut;
      if (state_.from_cut <= static_cast<uint32_t>(most)) return;
    }
  }

  // `above` ranks lie beyond the range.
  KVS_DEVICE void FindCut(uint64_t range, int shift, uint32_t above) const {
    const int bin = kThreads - 1 - ThreadIndex();
    state_.bins[bin] = 0;
    SyncBlock();
    for (int place = ThreadIndex(); place < count_; place += kThreads) {
      const uint64_t rank = ranks_[place];
      if (rank >= floor_ && rank - floor_ <= range)
        AtomicAdd(&state_.bins[(rank - floor_) >> shift], 1);
    }
    SyncBlock();
    const uint32_t count = state_.bins[bin];
    above += static_cast<uint32_t>(
        SumOverBlock<kThreads>(count, reinterpret_cast<uint32_t*>(state_.slots)).before);
    if (const auto keep = static_cast<uint32_t>(keep_); above < keep && keep <= above + count) {
      state_.cut_bin = bin;
      state_.above_cut = above;
      state_.from_cut = above + count;
    }
    SyncBlock();
  }

  State& state_;
  uint64_t* ranks_;
  int capacity_;
  int keep_;
  int count_ = 0;
  uint64_t floor_ = 1;
};

// Four adjacent scores from `column` on, in one load where their address allows.
KVS_DEVICE void ReadScoreQuad(Type type, const uint8_t* row, int64_t column, int64_t end,
                              uint32_t* bits) {
  const int64_t size = SizeOf(type);
  const uint8_t* from = InGlobalMemory(row) + column * size;
  if (column + 4 > end || (reinterpret_cast<uintptr_t>(from) & (4 * size - 1)) != 0) {
    KVS_UNROLL
    for (int i = 0; i < 4; ++i) {
      bits[i] = ~0U;  // A NaN in every type.
      if (column + i < end)
        bits[i] = size == 4 ? Read<uint32_t>(from + size * i) : Read<uint16_t>(from + size * i);
    }
  } else if (size == 4) {
    const auto chunk = Read<Chunk>(from);
    KVS_UNROLL
    for (int i = 0; i < 4; ++i) bits[i] = chunk.words[i];
  } else {
    const auto quad = Read<uint64_t>(from);
    KVS_UNROLL
    for (int i = 0; i < 4; ++i) bits[i] = static_cast<uint32_t>(quad >> (16 * i));
  }
}

template <KeepBestParams::Source kSource>
struct KeepBestKernel : KernelOf<KeepBestParams, kTopKThreads, kSource> {
  static constexpr int kSharedBytes = sizeof(Shortlist::State);
  static constexpr int kOccupancy = 3;
  static constexpr int kOffered = Shortlist::kOffered;

  static KVS_DEVICE int64_t Columns(const KeepBestParams& params, int64_t row) {
    if (kSource == KeepBestParams::kRanks) return params.from.row_ranks();
    const int64_t width = params.scores.shape[1];
    if (!params.lengths.given()) return width;
    const int64_t length = ReadInteger(params.lengths.type, params.lengths.At(row));
    if (length >= 0 && length <= width) return length;
    if (ThreadIndex() == 0) Report(params.faults, Fault::kLength);
    return 0;
  }

  static KVS_DEVICE void ReadScores(const Tensor& scores, int64_t row, int64_t first, int64_t end,
                                    uint64_t (&ranks)[kOffered]) {
    first += int64_t{4} * ThreadIndex();
    uint32_t bits[kOffered];
    KVS_UNROLL
    for (int i = 0; i < kOffered; i += 4)
      ReadScoreQuad(scores.type, scores.At(row), first + int64_t{i} * kTopKThreads, end, bits + i);
    KVS_UNROLL
    for (int i = 0; i < kOffered; ++i) {
      const auto half = static_cast<uint16_t>(bits[i]);
      const float score = scores.type == Type::kF32   ? std::bit_cast<float>(bits[i])
                          : scores.type == Type::kF16 ? WidenF16(half)
                                                      : FromBf16(half);
      ranks[i] = RankOf(score, first + (i / 4 * 4 * kTopKThreads + i % 4));
    }
  }

  static KVS_DEVICE void ReadRanks(const uint64_t* row, int64_t first, int64_t end,
                                   uint64_t (&ranks)[kOffered]) {
    KVS_UNROLL
    for (int i = 0; i < kOffered; ++i) {
      const int64_t column = first + (i * kTopKThreads + ThreadIndex());
      ranks[i] = column < end ? row[column] : 0;
    }
  }

  static KVS_DEVICE void Run(const KeepBestParams& params) {
    const int row = BlockX() / static_cast<int>(params.to.runs);
    const int64_t begin = BlockX() % static_cast<int>(params.to.runs) * params.chunk;
    const int64_t end = std::min(begin + params.chunk, Columns(params, params.first_row + row));
    const auto keep = static_cast<int>(params.to.length);
    Shortlist best(params.capacity, keep);
    for (int64_t first = begin; first < end; first += int64_t{kOffered} * kTopKThreads) {
      uint64_t ranks[kOffered];
      if constexpr (kSource == KeepBestParams::kScores) {
        ReadScores(params.scores, params.first_row + row, first, end, ranks);
      } else {
        ReadRanks(params.from.data + row * params.from.row_ranks(), first, end, ranks);
      }
      best.Offer(ranks);
    }
    // Sorting up to 64 is cheaper than trimming to exactly `keep`.
    best.Trim(params.sort && keep < 64 ? 64 : keep);
    if (params.sort) best.Sort();
    if (params.to.data != nullptr) {
      for (int place = ThreadIndex(); place < keep; place += kTopKThreads)
        params.to.data[BlockX() * params.to.length + place] = best[place];
      return;
    }
    const RankedRow output(params.output, params.first_row + row);
    for (int64_t place = ThreadIndex(); place < params.output.indices.width();
         place += kTopKThreads)
      output.Put(place, best[place]);
  }
};

struct MergeRanksKernel : KernelOf<MergeRanksParams, kTopKThreads> {
  // Searches for how many of the places before `place` come from the left run.
  static KVS_DEVICE uint64_t Merged(const uint64_t* left, int64_t left_length, int64_t right_length,
                                    int64_t place) {
    if (place >= left_length + right_length) return 0;
    const uint64_t* right = left + left_length;
    int64_t low = std::max<int64_t>(place - right_length, 0);
    for (int64_t high = std::min(place, left_length); low < high;) {
      const int64_t middle = (low + high) / 2;
      if (left[middle] >= right[place - middle - 1]) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    return Larger()(low < left_length ? left[low] : uint64_t{0},
                    place - low < right_length ? right[place - low] : uint64_t{0});
  }

  static KVS_DEVICE void Run(const Params& params) {
    const RankRuns& from = params.from;
    const RankRuns& to = params.to;
    const int64_t at = int64_t{BlockX()} * kThreads + ThreadIndex();
    if (at >= to.row_ranks()) return;
    const int64_t left = at / to.length * 2;
    const uint64_t rank =
        Merged(from.data + BlockY() * from.row_ranks() + left * from.length, from.length,
               left + 1 < from.runs ? from.length : 0, at % to.length);
    if (to.data == nullptr)
      return RankedRow(params.output, params.first_row + BlockY()).Put(at, rank);
    to.data[BlockY() * to.row_ranks() + at] = rank;
  }
};

const KernelList<KeepBestKernel<KeepBestParams::kScores>, KeepBestKernel<KeepBestParams::kRanks>,
                 MergeRanksKernel>
    kTopKKernels;

}  // namespace
}  // namespace kvs::gpu
