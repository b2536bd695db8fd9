// Compares the tokens of a write with what its sealed target decodes to, by the rules of
// codec/resealing.h. A block has one side of one head, and a thread sums eight channels.
#include "codec/resealing.h"

#include "gpu/pages/kernels/sealer.h"

namespace kvs::gpu {
namespace {

class Resealer {
 public:
  KVS_DEVICE Resealer(const WritePagesParams& params, const PageWrite& write, PageSide side)
      : params_(params), write_(write), room_(params.plan), side_(side) {}

  // Before the target is written: its slots that keep their codes.
  KVS_DEVICE SlotBits FindSurvivors() const {
    if (TargetIsBlank()) return 0;
    SlotBits survivors = 0;
    for (int slot = room_.index; slot < kPageTokens; slot += params_.plan.teams()) {
      if (Survives(slot) && room_.team.lane == 0) survivors |= SlotBits{1} << slot;
    }
    survivors = Reduce(survivors, Plus());
    if (stored_mean() == nullptr || survivors == 0 || survivors == write_.live()) return survivors;
    OctetErrors sums;
    const Octet mean = StoredMeanOctet();
    for (int slot = 0; has_channels() && slot < kPageTokens; ++slot) {
      if (!HasSlot(write_.live(), slot)) continue;
      const Octet given = Given(slot, first_channel());
      const Octet decoded = HasSlot(survivors, slot) ? given : mean;
      sums.Add(given.values, decoded.values, mean.values);
    }
    return Total(sums, CountBits(write_.live())).StoredMeanFits() ? survivors : 0;
  }

  // Once the page is sealed: if its keys came from codes, moves the mean to the one that they had.
  // Step 0 tries two keys. One loop serves every step, to keep the code short.
  KVS_DEVICE void RecoverMean(int64_t index) const {
    const int tokens = CountBits(write_.live());
    if (tokens < 2) return;
    const double least_error = LeastCodingError(codec(), codec().code_bits, codec().block_size);
    const SlotBits trial = TrialSlots(TopRank(), write_.live());
    KVS_NO_UNROLL
    for (int step = 0;; ++step) {
      const SlotBits slots = step == 0 ? trial : write_.live();
      const OctetErrors sums = DecodeAndMeasure(slots);
      KeyErrors errors = Total(sums, CountBits(slots));
      if (step <= 1 && !errors.CameFromCodes(least_error, CountBits(slots))) return;
      if (step == 0) continue;
      StepMean(sums, tokens, errors);
      const bool last = errors.Settled(least_error) || step == kMostMeanSteps;
      if (last && !kind().index.given()) return;
      Sealer(params_, write_, index, BlockY(), last ? PageSide::kIndex : side_).EncodeAgain();
      if (last) return;
    }
  }

 private:
  KVS_DEVICE const PageKindView& kind() const { return params_.layer.sealed(); }
  KVS_DEVICE const CodecView& codec() const { return CodecOf(kind(), side_); }
  KVS_DEVICE uint8_t* block() const { return params_.layer.HeadBlock(write_.target, BlockY()); }
  KVS_DEVICE uint8_t* stored_mean() const { return PageMean(kind(), side_, block()); }
  KVS_DEVICE int first_channel() const { return 8 * ThreadIndex(); }
  KVS_DEVICE bool has_channels() const { return first_channel() < codec().dim; }
  // Of this thread's channels, or null.
  KVS_DEVICE const float* divisors() const {
    if (!codec().fib() || write_.divisors == nullptr) return nullptr;
    return DivisorsOfHead(write_.divisors, BlockY(), codec().dim) + first_channel();
  }

  template <class T, class Combine>
  KVS_DEVICE T Reduce(T value, Combine combine) const {
    T* slots = reinterpret_cast<T*>(SharedMean(params_) + params_.layer.key_dim);
    return BlockReduce<TeamPlan::kThreads>(value, combine, slots);
  }

  KVS_DEVICE Octet Given(int slot, int first) const {
    return UnsealedOctet(params_, write_, side_, BlockY(), slot, first);
  }
  KVS_DEVICE Octet StoredMeanOctet() const {
    if (stored_mean() == nullptr || !has_channels()) return {};
    return ReadOctet(params_.layer.mean_type, stored_mean(), first_channel());
  }
  KVS_DEVICE uint16_t StoredScale(int slot) const {
    return Read<uint16_t>(PageRow(kind(), side_, block(), slot).scales);
  }
  KVS_DEVICE void Decode(int slot) const {
    room_.DecodeToken(params_.layer, write_.target, write_.divisors, BlockY(), side_, slot);
  }

  // Zero scales about a zero mean decode to zeros, whatever the codes.
  KVS_DEVICE bool TargetIsBlank() const {
    int written = ThreadIndex() < kPageTokens && StoredScale(ThreadIndex()) != 0 ? 1 : 0;
    const Octet mean = StoredMeanOctet();
    KVS_UNROLL
    for (const float value : mean.values) written |= value != 0 ? 1 : 0;
    return Reduce(written, Larger()) == 0;
  }

  // A zero row is no survivor: a page that was never written may decode to zeros too.
  KVS_DEVICE bool Survives(int slot) const {
    const Type unsealed = CodecOf(params_.layer.unsealed(), side_).type();
    Decode(slot);
    int differs = 0;
    int not_zero = 0;
    room_.ForEachOctet(HasSlot(write_.live(), slot) ? codec().dim : 0, [&](int first) {
      const Octet given = Given(slot, first);
      KVS_UNROLL
      for (int i = 0; i < 8; ++i) {
        differs |= CameFrom(given.values[i], room_.values[first + i], unsealed) ? 0 : 1;
        not_zero |= given.values[i] != 0 ? 1 : 0;
      }
    });
    differs = TeamReduce(differs, Larger(), room_.team);
    not_zero = TeamReduce(not_zero, Larger(), room_.team);
    return differs == 0 && not_zero != 0;
  }

  KVS_DEVICE int TopRank() const {
    const int slot = ThreadIndex();
    const bool live = slot < kPageTokens && HasSlot(write_.live(), slot);
    return Reduce(live ? RankOfScale(StoredScale(slot), slot) : 0, Larger());
  }

  KVS_DEVICE OctetErrors DecodeAndMeasure(SlotBits slots) const {
    const int teams = params_.plan.teams();
    const Octet mean = StoredMeanOctet();
    OctetErrors sums;
    for (int batch = 0; batch < kPageTokens; batch += teams) {
      if ((slots >> batch & FirstSlots(teams)) == 0) continue;
      Decode(batch + room_.index);
      SyncBlock();
      for (int team = 0; has_channels() && team < teams; ++team) {
        if (!HasSlot(slots, batch + team)) continue;
        const Octet given = Given(batch + team, first_channel());
        const auto decoded =
            Read<Octet>(Shared<float>() + int64_t{team} * params_.plan.floats + first_channel());
        sums.Add(given.values, decoded.values, mean.values);
      }
      SyncBlock();
    }
    return sums;
  }

  KVS_DEVICE KeyErrors Total(const OctetErrors& sums, int tokens) const {
    KeyErrors own;
    if (has_channels()) own.Add(sums, divisors(), tokens);
    return {.errors = Reduce(own.errors, Plus()),
            .shared_error = Reduce(own.shared_error, Plus()),
            .residuals = Reduce(own.residuals, Plus()),
            .offset = Reduce(own.offset, Plus())};
  }

  // Stores the next mean in the page and in shared memory.
  KVS_DEVICE void StepMean(const OctetErrors& sums, int tokens, KeyErrors& errors) const {
    if (has_channels()) {
      const Type type = params_.layer.mean_type;
      Octet mean = StoredMeanOctet();
      KVS_UNROLL
      for (int i = 0; i < 8; ++i) {
        const float next = sums.NextMean(i, mean.values[i], tokens, type);
        errors.AddStep(mean.values[i], next, TimesDivisor(1, divisors(), i), tokens);
        mean.values[i] = next;
      }
      Write(mean, SharedMean(params_) + first_channel());
      WriteOctet(type, mean, stored_mean(), first_channel());
    }
    errors.step = Reduce(errors.step, Plus());
  }

  const WritePagesParams& params_;
  const PageWrite& write_;
  TeamScratch room_;
  PageSide side_;
};

struct SurvivorsKernel : PageWriterKernel<PageWriter::kSurvivors> {
  static KVS_DEVICE void Run(const Params& params) {
    const PageSide side = params.sides[BlockZ()];
    if (!CodecOf(params.layer.sealed(), side).compressed()) return;
    ForEachPageWrite(params, true, [&](const PageWrite& write, int64_t index) {
      const SlotBits survivors = Resealer(params, write, side).FindSurvivors();
      if (ThreadIndex() == 0) params.SurvivorsIn(index, BlockY(), side) = survivors;
    });
  }
};

struct MeanRecoveryKernel : PageWriterKernel<PageWriter::kMeans> {
  static KVS_DEVICE void Run(const Params& params) {
    ForEachPageWrite(params, true, [&](const PageWrite& write, int64_t index) {
      if (params.SurvivorsIn(index, BlockY(), PageSide::kKeys) == 0)
        Resealer(params, write, PageSide::kKeys).RecoverMean(index);
    });
  }
};

const KernelList<SurvivorsKernel, MeanRecoveryKernel> kResealingKernels;

}  // namespace
}  // namespace kvs::gpu
