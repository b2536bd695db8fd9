// Encodes the keys, values or index of one head of one page. The blocks along the grid's z share
// its slots, and each computes the whole mean, since the format fixes its sum to token order.
#pragma once

#include "gpu/pages/kernels/encoder.h"
#include "gpu/pages/kernels/page_writes.h"

namespace kvs::gpu {

// [key_dim] floats of shared memory, after the teams'.
KVS_DEVICE float* SharedMean(const WritePagesParams& params) {
  return Shared<float>(params.plan.bytes());
}

class Sealer {
 public:
  KVS_DEVICE Sealer(const WritePagesParams& params, const PageWrite& write, int64_t index, int head,
                    PageSide side)
      : params_(params),
        write_(write),
        room_(params.plan),
        head_(head),
        side_(side),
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

  // For keys or an index, about the mean that SharedMean already holds.
  KVS_DEVICE void EncodeAgain() const {
    for (int batch = 0; batch < kPageTokens; batch += params_.plan.teams()) {
      Load(batch, true);
      Store(batch + room_.index);
    }
    SyncBlock();
  }

 private:
  KVS_DEVICE const PageKindView& kind() const { return params_.layer.sealed(); }
  KVS_DEVICE const CodecView& codec() const { return CodecOf(kind(), side_); }
  KVS_DEVICE uint8_t* block() const { return params_.layer.HeadBlock(write_.target, head_); }
  KVS_DEVICE float* mean() const { return SharedMean(params_); }
  KVS_DEVICE uint8_t* survivors_block() const {
    return params_.layer.HeadBlock(write_.survivors.page, head_);
  }
  KVS_DEVICE bool Survives(int slot) const { return HasSlot(survivors_, slot); }
  KVS_DEVICE bool keeps_in_place() const {
    return survivors_ != 0 && write_.survivors.page == write_.target;
  }

  // Dead slots are zeros, and so are those past the end of a standalone index.
  KVS_DEVICE void Load(int batch, bool centre) const {
    const int slot = batch + room_.index;
    const float* divisors =
        centre && codec().fib() ? DivisorsOfHead(write_.divisors, head_, codec().dim) : nullptr;
    room_.ForEachOctet(codec().dim, [&](int first) {
      if (!HasSlot(write_.live() & ~survivors_, slot)) return Write(Octet{}, room_.values + first);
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
    const float share = 1 / static_cast<float>(std::max(CountBits(write_.live()), 1));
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
                        PageMean(kind(), side_, block()) != nullptr &&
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

}  // namespace kvs::gpu
