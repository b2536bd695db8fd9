// Writing, sealing and reading pages and their indexes. See Backend for the contracts.
#pragma once

#include "cpu/machine.h"
#include "cpu/vectors.h"

namespace kvs::cpu {

struct PageBuffers : VectorBuffers {
  PageBuffers(Arena& arena, const LayerStorage& layer)
      : VectorBuffers(arena, std::max(layer.key_dim, layer.value_dim)),
        mean(arena.Take<float>(layer.key_dim)),
        index_rows(arena.Take<uint8_t>(kPageTokens * layer.kinds[1].layout.index.row_bytes)) {}

  float* mean;
  uint8_t* index_rows;  // Before they are transposed.
};

void WritePages(Machine machine, const WriteArgs& args);
void ReadPages(Machine machine, const ReadArgs& args);
void ReadIndex(Machine machine, const IndexView& index, const IndexReadArgs& args);

// Decodes one value into `buffers`.
const float* DecodeValue(const Kernels& kernels, const LayerStorage& layer, PageRef page,
                         int64_t head, int64_t slot, const PageBuffers& buffers);

}  // namespace kvs::cpu
