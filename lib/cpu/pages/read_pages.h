// Reading pages and their indexes. See Backend for the contracts.
#pragma once

#include "cpu/pages/page_part.h"
#include "cpu/pages/vectors.h"
#include "cpu/runtime/machine.h"

namespace kvs::cpu {

struct PageBuffers : VectorBuffers {
  PageBuffers(Arena& arena, const LayerStorage& layer)
      : VectorBuffers(arena, std::max(layer.key_dim, layer.value_dim)),
        mean(arena.Take<float>(layer.key_dim)) {}

  float* mean;
};

void ReadPages(Machine machine, const ReadArgs& args);
void ReadIndex(Machine machine, const IndexView& index, const IndexReadArgs& args);

// Decodes some slots into `buffers`. `divisors` are the head's, or null.
FloatRows DecodeTokens(const Kernels& kernels, const LayerStorage& layer, const Part& part,
                       const float* divisors, RowRange slots, const PageBuffers& buffers);
// Likewise for one value. `head` counts among the layer's.
const float* DecodeValue(const Kernels& kernels, const IndexView& index, int64_t position,
                         int64_t head, const PageBuffers& buffers);

}  // namespace kvs::cpu
