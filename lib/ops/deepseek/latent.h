// Latent sparse attention. The public header gives the contracts.
#pragma once

#include <optional>

#include "ops/deepseek/entry_sources.h"

namespace kvs {

struct LatentLayers {
  std::optional<int64_t> window;
  std::optional<int64_t> entries;
  Tensor new_latents;  // [rows, dim], or not given.
};

// A scale of 0 stands for 1 / sqrt(dim). Pages whose codes are not given are left out.
Status AttendLatent(Backend& backend, LatentArgs args, Stream stream);
Status AttendLatent(Batch batch, const int64_t* offsets, const LatentLayers& layers,
                    LatentArgs args, Stream stream);

}  // namespace kvs
