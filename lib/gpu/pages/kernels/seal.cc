// Sealing. A block encodes the keys, values or index of one head of one page, or a part of that.
// Each block computes the whole mean, since the format fixes its sum to token order.
#include "codec/resealing.h"
#include "gpu/pages/kernels/encoder.h"
#include "gpu/pages/kernels/page_writes.h"

namespace kvs::gpu {
namespace {

class Sealer {
 public:
  KVS_DEVICE Sealer(const WritePagesParams& params, const PageWrite& write, int64_t index)
      : params_(params),
        write_(write),
        room_(params.plan),
        head_(BlockY() / params.side_count),
        side_(params.sides[BlockY() % params.side_count]),
        input_(side_ == PageSide::kIndex ? PageSide::kKeys : side_),
        tokens_(write.kept + write.added) {
    if (!CodecOf(kind(), input_).compressed()) return;
    const bool in_target = params.survivors != nullptr;
    survivors_ = in_target ? params.SurvivorsIn(index, head_, input_) : write.survivors.slots();
    if (in_target) write_.survivors.page = write.target;
  }

  // The first pass over the tokens is for the mean. One loop serves both, to keep the code short.
  KVS_DEVICE void Seal() const {
    const bool centred = input_ == PageSide::kKeys && codec().compressed();
    const bool sums_mean = survivors_ == 0 && !params_.layer.zero_means;
    const int teams = params_.plan.teams();
    for (int i = ThreadIndex(); centred && i < codec().dim; i += TeamPlan::kThreads) {
      mean()[i] = survivors_ == 0 ? 0
                                  : ReadFloat(params_.layer.mean_type,
                                              PageMean(kind(), side_, survivors_block()), i);
    }
    KVS_NO_UNROLL
    for (int pass = centred ? 0 : 1; pass < 2; ++pass) {
      const int step = pass == 0 ? teams : GridZ() * teams;
      const int end = pass == 1 ? kPageTokens : sums_mean ? tokens_ : 0;
      for (int batch = pass == 0 ? 0 : BlockZ() * teams; batch < end; batch += step) {
        Load(batch, pass == 1 && centred);
        pass == 0 ? AddToMean(batch) : Store(batch + room_.index);
      }
      if (pass == 0) RoundMean();
    }
    SyncBlock();
  }

 private:
  KVS_DEVICE const PageKindView& kind() const { return params_.layer.sealed(); }
  KVS_DEVICE const CodecView& codec() const { return CodecOf(kind(), side_); }
  KVS_DEVICE uint8_t* block() const { return params_.layer.HeadBlock(write_.target, head_); }
  KVS_DEVICE float* mean() const { return Shared<float>(params_.plan.bytes()); }
  KVS_DEVICE uint8_t* survivors_block() const {
    return params_.layer.HeadBlock(write_.survivors.page, head_);
  }
  KVS_DEVICE bool Survives(int slot) const { return (survivors_ >> slot & 1) != 0; }
  KVS_DEVICE bool keeps_in_place() const {
    return survivors_ != 0 && write_.survivors.page == write_.target;
  }

  // Only a standalone index seals a last page that is not full.
  KVS_DEVICE void Load(int batch, bool centre) const {
    const int slot = batch + room_.index;
    const float* divisors =
        centre && codec().fib() ? DivisorsOfHead(write_.divisors, head_, codec().dim) : nullptr;
    room_.ForEachOctet(codec().dim, [&](int first) {
      if (slot >= tokens_ || Survives(slot)) return Write(Octet{}, room_.values + first);
      Octet octet = UnsealedOctet(params_, write_, input_, head_, slot, first);
      const Octet offsets = centre ? Read<Octet>(mean() + first) : Octet{};
      KVS_UNROLL
      for (int i = 0; i < 8; ++i) {
        octet.values[i] -= offsets.values[i];
        if (divisors != nullptr) octet.values[i] /= divisors[first + i];
      }
      Write(octet, room_.values + first);
    });
  }

  KVS_DEVICE void AddToMean(int batch) const {
    const float share = 1 / static_cast<float>(tokens_);
    const int count = std::min(params_.plan.teams(), tokens_ - batch);
    SyncBlock();
    for (int i = ThreadIndex(); i < codec().dim; i += TeamPlan::kThreads) {
      float sum = mean()[i];
      for (int team = 0; team < count; ++team)
        sum += Shared<float>()[team * params_.plan.floats + i] * share;
      mean()[i] = sum;
    }
    SyncBlock();
  }

  // Keys and their index have one mean. It is padded to 64 bytes.
  KVS_DEVICE void RoundMean() const {
    const Type type = params_.layer.mean_type;
    const bool stores = BlockZ() == 0 && !keeps_in_place() &&
                        (side_ == PageSide::kKeys || !kind().keys.compressed());
    const int dim = codec().dim;
    SyncBlock();
    for (int first = 8 * ThreadIndex(); first < RoundUp(dim, 32); first += 8 * TeamPlan::kThreads) {
      const Octet rounded = first < dim ? RoundedTo(type, Read<Octet>(mean() + first)) : Octet{};
      if (first < dim) Write(rounded, mean() + first);
      if (stores) WriteOctet(type, rounded, PageMean(kind(), side_, block()), first);
    }
    SyncBlock();
  }

  KVS_DEVICE void Store(int slot) const {
    constexpr EncodeRule kForIndex = kIndexRule;
    const EncodeRule rule = side_ == PageSide::kIndex
                                ? kForIndex
                                : EncodeRule{ScaleRule::kUnbiased, side_ == PageSide::kKeys};
    const StoredRow row = PageRow(kind(), side_, block(), slot);
    EncodeVector(codec(), rule, room_.values, room_.spare, Survives(slot) ? StoredRow() : row,
                 room_.team);
    if (!Survives(slot) || keeps_in_place()) return;
    const StoredRow from = PageRow(kind(), side_, survivors_block(), slot);
    for (int byte = room_.team.lane; byte < codec().row_bytes; byte += room_.team.size)
      row.codes[int64_t{byte} * row.byte_stride] = from.codes[int64_t{byte} * row.byte_stride];
    if (room_.team.lane == 0) Write(Read<uint16_t>(from.scales), row.scales);
  }

  const WritePagesParams& params_;
  PageWrite write_;
  TeamScratch room_;
  int head_;
  PageSide side_;
  PageSide input_;
  int tokens_;
  SlotBits survivors_ = 0;
};

struct SealKernel : PageWriterKernel<PageWriter::kSealed> {
  static KVS_DEVICE void Run(const Params& params) {
    ForEachPageWrite(params, true, [&](const PageWrite& write, int64_t index) {
      Sealer(params, write, index).Seal();
    });
  }
};

// Finds the survivors: slots of a target page that already decode to their new tokens.
struct SurvivorsKernel : PageWriterKernel<PageWriter::kSurvivors> {
  static KVS_DEVICE void Run(const Params& params) {
    const PageSide side = BlockZ() == 0 ? PageSide::kKeys : PageSide::kValues;
    if (!CodecOf(params.layer.sealed(), side).compressed()) return;
    const TeamScratch room(params.plan);
    ForEachPageWrite(params, true, [&](const PageWrite& write, int64_t index) {
      SlotBits own = 0;
      for (int slot = room.index; slot < kPageTokens; slot += params.plan.teams()) {
        if (Survives(params, write, room, side, slot) && room.team.lane == 0)
          own |= SlotBits{1} << slot;
      }
      own = BlockReduce<kThreads>(own, Plus(), Shared<SlotBits>(params.plan.bytes()));
      if (ThreadIndex() == 0) params.SurvivorsIn(index, BlockY(), side) = own;
    });
  }

  // A zero row is no survivor: a page that was never written may decode to zeros too.
  static KVS_DEVICE bool Survives(const Params& params, const PageWrite& write,
                                  const TeamScratch& room, PageSide side, int slot) {
    const CodecView& unsealed = CodecOf(params.layer.unsealed(), side);
    room.DecodeToken(params.layer, write.target, write.divisors, BlockY(), side, slot);
    int differs = 0;
    int not_zero = 0;
    room.ForEachOctet(unsealed.dim, [&](int first) {
      const Octet given = UnsealedOctet(params, write, side, BlockY(), slot, first);
      KVS_UNROLL
      for (int i = 0; i < 8; ++i) {
        differs |= CameFrom(given.values[i], room.values[first + i], unsealed.type()) ? 0 : 1;
        not_zero |= given.values[i] != 0 ? 1 : 0;
      }
    });
    differs = TeamReduce(differs, Larger(), room.team);
    not_zero = TeamReduce(not_zero, Larger(), room.team);
    return differs == 0 && not_zero != 0;
  }
};

const KernelList<SealKernel, SurvivorsKernel> kSealKernels;

}  // namespace
}  // namespace kvs::gpu
