// RoPE of adjacent pairs among a vector's last channels.
#pragma once

#include "gpu/deepseek/kernels/entry_lookup.h"
#include "gpu/primitives/turning.h"

namespace kvs::gpu {

KVS_DEVICE int RopePairs(const Tensor& frequencies) {
  return frequencies.given() ? static_cast<int>(frequencies.shape[0]) : 0;
}

// For all the block's threads, which then synchronise.
KVS_DEVICE void FillRopeTable(const Tensor& frequencies, double position, CosSin* angles,
                              int threads, FaultWord faults) {
  ValueFilter filter;
  KVS_NO_UNROLL
  for (int pair = ThreadIndex(); pair < RopePairs(frequencies); pair += threads)
    angles[pair] = CosSinOf(position * filter(Read<float>(frequencies.At(pair))));
  filter.ReportTo(faults);
}

}  // namespace kvs::gpu
