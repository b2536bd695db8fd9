// A row's latents and entries as float tiles for the attention loop.
#pragma once

#include "cpu/deepseek/latent_keys.h"
#include "cpu/pages/vectors.h"

namespace kvs::cpu {

class LatentTiles final : public TileSource {
 public:
  // `buffers` are for vectors of the keys' size.
  LatentTiles(const Kernels& kernels, LatentKeys& keys, const VectorBuffers& buffers)
      : kernels_(kernels), keys_(keys), buffers_(buffers) {}

  const Tile* Next() override;

 private:
  TileSide Gather() const;

  const Kernels& kernels_;
  LatentKeys& keys_;
  const VectorBuffers& buffers_;
  Tile tile_;
};

}  // namespace kvs::cpu
