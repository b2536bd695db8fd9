// Running sums over a block. Every thread must make the call.
#pragma once

#include "gpu/primitives/collectives.h"

namespace kvs::gpu {

template <class T>
struct BlockSums {
  T before;  // Over the threads before this one.
  T total;
};

// `slots` is shared memory for kThreads / 32 values, and is free again on return. `combine` must
// leave a value as it is when the other is 0.
template <int kThreads, class T, class Combine = Plus>
KVS_DEVICE BlockSums<T> SumOverBlock(T value, T* slots, Combine combine = {}) {
  const T running = WarpRunningSum(value, combine);
  const T earlier = Shuffle(running, (LaneIndex() - 1) & (kLanes - 1));
  if (LaneIndex() == kLanes - 1) slots[WarpIndex()] = running;
  SyncBlock();
  BlockSums<T> sums{LaneIndex() == 0 ? T{0} : earlier, T{0}};
  KVS_UNROLL
  for (int warp = 0; warp < kThreads / kLanes; ++warp) {
    if (warp == WarpIndex()) sums.before = combine(sums.before, sums.total);
    sums.total = combine(sums.total, slots[warp]);
  }
  SyncBlock();
  return sums;
}

}  // namespace kvs::gpu
