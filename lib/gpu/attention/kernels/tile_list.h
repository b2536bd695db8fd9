// Lists the tiles that a block must read: those of its own pass that some row sees.
#pragma once

#include "gpu/attention/kernels/tile_block.h"
#include "gpu/primitives/block_sums.h"

namespace kvs::gpu {

// An entry of the list: the tile's first token, whose low bit, always 0, is used for clear().
struct ListedTile {
  KVS_DEVICE int first() const { return bits & ~1; }
  // Every row sees every token, without a bias.
  KVS_DEVICE bool clear() const { return (bits & 1) != 0; }

  int bits;
};

// Whether a mask tensor shows anything of this thread's tile. One probe settles most tiles, and the
// whole block searches the others.
template <class T>
KVS_DEVICE bool MaskShowsTile(const DeviceOptions& options, int64_t origin, int candidates,
                              bool wanted) {
  const Job& job = T::job();
  const auto shows = [&](int row, int64_t key) {
    return key < job.end && KeyBias(options, T::terms()[row], static_cast<int>(key)) != -kInfinity;
  };
  // No tile is on its way, so their memory is free.
  auto* const shown = reinterpret_cast<uint32_t*>(T::spare());
  int* const unsure = T::list();
  const int own = ThreadOfRun(T::job());
  shown[own] = wanted && shows(job.rows.count - 1, origin + int64_t{own} * T::kTokens) ? 1 : 0;
  unsure[own] = wanted && shown[own] == 0 ? 1 : 0;
  SyncBlock();
  KVS_NO_UNROLL
  for (int tile = 0; tile < candidates; ++tile) {
    const int64_t key = origin + int64_t{tile} * T::kTokens + own % T::kTokens;
    KVS_NO_UNROLL
    for (int row = own / T::kTokens; unsure[tile] != 0 && row < job.rows.count;
         row += T::kThreads / T::kTokens) {
      if (!shows(row, key)) continue;
      AtomicOr(shown + tile, 1);
      break;
    }
  }
  SyncBlock();
  return shown[own] != 0;
}

// Each thread judges one tile, from the token `origin` on. Returns how many are listed.
template <class T>
KVS_DEVICE int ListTiles(const AttentionCall& call, const KeyPass& pass, int64_t origin) {
  const Job& job = T::job();
  const int64_t first = origin + int64_t{ThreadOfRun(T::job())} * T::kTokens;
  const int ends = EndsFound(call, pass, job, first, T::kTokens);
  const bool clear = ends == 2 && IsClear(job, first, T::kTokens);
  bool wanted = ends > 0;
  if (!T::kPlain && call.options.mask_tensor.values.given() && !call.options.mask.tree &&
      !pass.listed) {
    const int64_t left = CeilDiv(job.end - origin, T::kTokens);
    wanted =
        MaskShowsTile<T>(call.options, origin, left < T::kThreads ? left : T::kThreads, wanted);
  }
  const auto places = SumOverBlock<T::kThreads>(wanted ? 1 : 0, T::list() + T::kThreads);
  if (wanted) T::list()[places.before] = static_cast<int>(first) | (clear ? 1 : 0);
  SyncBlock();
  return places.total;
}

}  // namespace kvs::gpu
