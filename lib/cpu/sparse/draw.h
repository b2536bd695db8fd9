// Chooses which tokens to read, from their estimated weights.
#pragma once

#include <span>

#include "backend/sparse_rule.h"
#include "cpu/attention/sources/listed_tiles.h"
#include "cpu/index/top_k.h"
#include "cpu/runtime/kernels.h"

namespace kvs::cpu {

// The c for which the chances min(1, c * weight) sum to `budget`, or a hair less. `total` is about
// the sum of the weights, and `budget` is less than their number.
float SolveFactor(const Kernels& kernels, std::span<const float> weights, double total,
                  int64_t budget);

// Leaves a weight of 1 on the `budget` largest, and 0 on the others.
void KeepLargest(const Kernels& kernels, const Selector& selector, std::span<float> weights,
                 int64_t budget);

struct WalkBuffers {
  explicit WalkBuffers(Arena& arena)
      : taken(arena.Take<int32_t>(kWalkTokens + kMaxLanes)),
        biases(arena.Take<float>(kWalkTokens + kMaxLanes)) {}

  int32_t* taken;
  float* biases;
};

// These append the tokens that they choose, whose weights start at `position`, and return the end.

// Pivotal sampling (backend/pivotal.h) of at most kWalkTokens tokens.
ListedToken* Walk(const Kernels& kernels, std::span<const float> weights, int64_t position,
                  float factor, uint64_t seed, const WalkBuffers& buffers, ListedToken* drawn);
// The tokens that KeepLargest marked.
ListedToken* TakeKept(const Kernels& kernels, std::span<const float> weights, int64_t position,
                      const WalkBuffers& buffers, ListedToken* drawn);

}  // namespace kvs::cpu
