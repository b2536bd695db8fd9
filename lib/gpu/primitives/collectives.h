// Shuffles and reductions. Every lane of the warp, or thread of the block, must make the call.
#pragma once

#include <bit>

#include "gpu/primitives/kernel.h"

namespace kvs::gpu {

struct Plus {
  template <class T>
  KVS_DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};

struct Larger {
  KVS_DEVICE float operator()(float a, float b) const { return fmaxf(a, b); }
  template <class T>
  KVS_DEVICE T operator()(T a, T b) const {
    return a < b ? b : a;
  }
};

// Moves a value of 4 or 8 bytes a word at a time.
template <class T, class Move>
KVS_DEVICE T ByWords(T value, Move move) {
  if constexpr (sizeof(T) == 4) {
    return std::bit_cast<T>(move(std::bit_cast<uint32_t>(value)));
  } else {
    const auto bits = std::bit_cast<uint64_t>(value);
    const uint64_t low = move(static_cast<uint32_t>(bits));
    return std::bit_cast<T>(uint64_t{move(static_cast<uint32_t>(bits >> 32))} << 32 | low);
  }
}

template <class T>
KVS_DEVICE T Shuffle(T value, int lane) {
  return ByWords(value, [lane](uint32_t word) { return ShuffleWord(word, lane); });
}

template <class T>
KVS_DEVICE T ShuffleXor(T value, int mask) {
  return ByWords(value, [mask](uint32_t word) { return ShuffleWordXor(word, mask); });
}

// The shuffle shows the compiler that the lanes agree, so that it may use uniform registers.
KVS_DEVICE int UniformWarpIndex() { return Shuffle(WarpIndex(), 0); }

// Over each run of kWidth lanes, all of which get the result.
template <int kWidth = kLanes, class T, class Combine>
KVS_DEVICE T WarpReduce(T value, Combine combine) {
  KVS_UNROLL
  for (int mask = kWidth / 2; mask > 0; mask /= 2) value = combine(value, ShuffleXor(value, mask));
  return value;
}

// The sum over this lane and those before it.
template <class T, class Combine = Plus>
KVS_DEVICE T WarpRunningSum(T value, Combine combine = {}) {
  KVS_UNROLL
  for (int step = 1; step < kLanes; step *= 2) {
    const T earlier = Shuffle(value, (LaneIndex() - step) & (kLanes - 1));
    if (LaneIndex() >= step) value = combine(value, earlier);
  }
  return value;
}

// `slots` is shared memory for kThreads / 32 values, and is free again on return.
template <int kThreads, class T, class Combine>
KVS_DEVICE T BlockReduce(T value, Combine combine, T* slots) {
  value = WarpReduce(value, combine);
  if (LaneIndex() == 0) slots[WarpIndex()] = value;
  SyncBlock();
  value = slots[0];
  KVS_UNROLL
  for (int warp = 1; warp < kThreads / kLanes; ++warp) value = combine(value, slots[warp]);
  SyncBlock();
  return value;
}

}  // namespace kvs::gpu
