// Decode in which each warp fetches, unpacks and attends tiles of its own, so that its loop has no
// barrier. AMD's GPUs have too little shared memory to stage tiles, and take only streamed pages.
#include "gpu/attention/warp_decode_params.h"
#include "gpu/primitives/kernel.h"

#if KVS_LAYOUT_MMA
#include "gpu/attention/kernels/warp/staged_tiles.h"
#endif
#if !KVS_LAYOUT_WMMA
#include "gpu/attention/kernels/warp/sums.h"
#endif

namespace kvs::gpu {
namespace {

#if KVS_LAYOUT_MMA
constexpr int kWarpDecodeThreads = WarpShape::kMostWarps * 32;
#else
constexpr int kWarpDecodeThreads = WarpShape::kMostWarps * 64;
#endif

template <int kDim>
struct WarpDecodeKernel : KernelOf<WarpDecodeParams, kWarpDecodeThreads, kDim> {
  static constexpr int kOccupancy = WarpShape{kDim}.Occupancy();

#if KVS_LAYOUT_WMMA
  // Never launched: both halves of a warp would look up the same codes. But a library's AMD targets
  // must all have the same kernels.
  static KVS_DEVICE void Run(const WarpDecodeParams& /*params*/) {}
#else
  using B = WarpBlock<kDim>;

  static KVS_DEVICE void Run(const WarpDecodeParams& params) {
    const AttentionCall& call = params.call;
    int split = 0;
    const int index = PassIndex(call, split);
    const KeyPass& pass = call.passes[index];
    const WarpMemory& memory = params.memories[index];
    FillCodebooks(call, pass, memory);
    if (!StartJob(call, pass, split, RowsOfBlock(call.blocks, params.pieces, kWarpRows), B::job()))
      return;
#if KVS_LAYOUT_MMA
    if (!memory.streamed) {
      AttendOwnTiles<kRowSets, false>(call, pass, memory);
    } else if (B::job().rows.count > kSetRows) {
      AttendOwnTiles<kRowSets, true>(call, pass, memory);
    } else
#endif
    {
      AttendOwnTiles<1, true>(call, pass, memory);
    }
    SyncBlock();
    WarpSums<kDim, kRowSets>::Join(call, memory);
  }

  // Every thread makes the call. Each form has its own loops, or they would share their registers.
  template <int kSets, bool kStreamed>
  static KVS_DEVICE void AttendOwnTiles(const AttentionCall& call, const KeyPass& pass,
                                        const WarpMemory& memory) {
    const int warp = UniformWarpIndex();
    WarpRoom& room = B::room(memory, warp < memory.warps ? warp : 0);
    WarpSums<kDim, kSets> sums(call, pass, memory, room);
    typename WarpSums<kDim, kSets>::Parked parked;
    // A product takes half as many tokens as in the other kernels.
    constexpr int kRoundTokens = WarpRound<kDim>::kTiles * kWarpTokens;
    constexpr int kRoundsToPark = kTokensToPark / 2 / kRoundTokens;
    RoundCounter rounds = 0;

    KVS_NO_UNROLL
    do {
      PrepareWarpQueries<kDim>(call, pass, Shared<float>(memory.rooms));
      SyncBlock();
      const uint32_t own = Shuffle(ThreadOfRun(B::job()) / kLanes, 0);
      uint32_t origin = (uint32_t{1} * B::job().begin / kWarpTokens + own) * kWarpTokens;
      if (own >= static_cast<uint32_t>(memory.warps)) origin = B::job().end;
      KVS_NO_UNROLL
      for (; origin < static_cast<uint32_t>(B::job().end); origin += memory.warps * kRoundTokens) {
        WarpRound<kDim> round(call, pass, memory, room, origin);
        if (!round.tiles.empty()) AttendRound<kStreamed>(round, sums);
        sums.Park(Parking(rounds, kRoundsToPark, false), parked);
        rounds = rounds + 1;
      }
    } while (StartNextRun(call, pass, B::job()));
    SyncBlock();

    sums.Park(Parking(rounds, kRoundsToPark, true), parked);
    if (WarpIndex() < memory.warps) sums.Leave();
  }

  static KVS_DEVICE void FillCodebooks(const AttentionCall& call, const KeyPass& pass,
                                       const WarpMemory& memory) {
    KVS_NO_UNROLL
    for (int side = kKeySide; side <= kValueSide; ++side) {
      const CodecView& codec = call.sources[pass.first_source][side].codec;
      if (codec.fib() && (side == kKeySide || codec.encoding != memory.sides[kKeySide].encoding))
        FillCodebook<kWarpDecodeThreads>(codec, AtSharedAddress(B::TableOf(memory.sides[side])));
    }
  }

  template <bool kStreamed, int kSets>
  static KVS_DEVICE void AttendRound(WarpRound<kDim>& round, WarpSums<kDim, kSets>& sums) {
    if constexpr (kStreamed) {
      PageStream<kDim> stream(round);
      round.FindMeans();
      sums.HoldQueries();
      KVS_NO_UNROLL
      do {
        KVS_UNROLL
        for (int turn = 0; turn < PageStream<kDim>::kTurns; ++turn) {
          stream.StartTurn(turn);
          if (turn > 0 && round.tiles.empty()) continue;
          WarpTile tile = round.Next();
          if (!tile.clear) {
            round.WriteBiases(round.OwnTokenOf(tile), tile);
            AwaitFlatLoads();
          }
          sums.Attend(tile, stream, turn);
        }
      } while (!round.tiles.empty());
    } else {
#if KVS_LAYOUT_MMA
      StagedTiles<kDim> staged(round);
      KVS_NO_UNROLL
      while (!round.tiles.empty()) sums.Attend(staged.Take());
#endif
    }
  }
#endif
};

const KernelList<WarpDecodeKernel<128>> kCommonWarpDecodeKernel;

#ifndef KVS_FEW_KERNELS
const KernelList<WarpDecodeKernel<64>, WarpDecodeKernel<256>> kOtherWarpDecodeKernels;
#endif

}  // namespace
}  // namespace kvs::gpu
