// Decode on NVIDIA's GPUs. Each warp fetches, unpacks and attends tiles of its own, so no barrier
// comes between a block's start and its end.
#include "gpu/primitives/kernel.h"

#if KVS_LAYOUT_MMA
#include "gpu/attention/kernels/warp_sums.h"

namespace kvs::gpu {
namespace {

template <int kDim>
struct WarpDecodeKernel : KernelOf<WarpDecodeParams, WarpShape::kMostWarps * kLanes, kDim> {
  using B = WarpBlock<kDim>;

  static constexpr int kOccupancy = B::Shape().Occupancy();

  static KVS_DEVICE void Run(const WarpDecodeParams& params) {
    const AttentionCall& call = params.call;
    int split = 0;
    const int index = PassIndex(call, split);
    const KeyPass& pass = call.passes[index];
    const WarpMemory& memory = params.memories[index];
    FillCodebooks(call, pass, memory);
    if (!StartJob(call, pass, split, RowsOfBlock(call.blocks, params.pieces, kWarpRows), B::job()))
      return;
    PrepareWarpQueries<kDim>(call, pass, Shared<float>(memory.rooms));
    SyncBlock();
    if (const int warp = UniformWarpIndex(); warp < memory.warps)
      AttendOwnTiles(call, pass, memory, warp);
    SyncBlock();
    WarpSums<kDim>::Join(call, memory);
  }

  static KVS_DEVICE void FillCodebooks(const AttentionCall& call, const KeyPass& pass,
                                       const WarpMemory& memory) {
    KVS_NO_UNROLL
    for (int side = kKeySide; side <= kValueSide; ++side) {
      const CodecView& codec = call.sources[pass.first_source][side].codec;
      if (codec.fib() && (side == kKeySide || codec.encoding != memory.sides[kKeySide].encoding))
        FillCodebook<WarpDecodeKernel::kThreads>(codec,
                                                 AtSharedAddress(B::TableOf(memory.sides[side])));
    }
  }

  static KVS_DEVICE void AttendOwnTiles(const AttentionCall& call, const KeyPass& pass,
                                        const WarpMemory& memory, int warp) {
    WarpRoom& room = B::room(memory, warp);
    WarpSums<kDim> sums(call, pass, memory, room);
    typename WarpSums<kDim>::Parked parked;
    constexpr int kOwnTokens = kLanes * kWarpTokens;  // In a round.
    uint32_t rounds = 0;
    KVS_NO_UNROLL
    for (uint32_t origin = (uint32_t{1} * B::job().begin / kWarpTokens + warp) * kWarpTokens;
         origin < static_cast<uint32_t>(B::job().end); ++rounds) {
      WarpRound<kDim> round(call, pass, memory, room, origin);
      KVS_NO_UNROLL
      while (!round.empty()) sums.Attend(round.Take());
      origin += memory.warps * kOwnTokens;
      // A product takes half as many tokens as in the other kernels.
      const Parking when(rounds, kTokensToPark / 2 / kOwnTokens,
                         origin >= static_cast<uint32_t>(B::job().end));
      if (when.due) sums.Park(when, parked);
    }
    sums.Leave();
  }
};

const KernelList<WarpDecodeKernel<128>> kCommonWarpDecodeKernel;

#ifndef KVS_FEW_KERNELS
const KernelList<WarpDecodeKernel<64>, WarpDecodeKernel<256>> kOtherWarpDecodeKernels;
#endif

}  // namespace
}  // namespace kvs::gpu
#endif
