// The compressor, the lightning indexer and latent attention. The public headers give the
// contracts.
#pragma once

#include <optional>

#include "ops/deepseek/entry_sources.h"
#include "ops/step/step.h"

namespace kvs {

// Each takes its transform from `call`.
Status TransformVectors(Backend& backend, TransformArgs args, const TransformCall& call,
                        Stream stream);
Status Compress(Backend& backend, CompressArgs args, const TransformCall& call, Stream stream);
// `args` has only the values, the gates and the bias.
Status Compress(Batch batch, const int64_t* offsets, int64_t layer, CompressArgs args,
                const TransformCall& call, Stream stream);
Status Compress(Step& step, int64_t layer, CompressArgs args, const TransformCall& call,
                Stream stream);

// On a caller's pages. `selects` asks for top-k.
Status RunIndexer(Backend& backend, IndexerArgs args, bool selects, Stream stream);
// On a cache, which supplies the entries and the offsets, and any missing base and cutoff.
Status RunIndexer(Batch batch, const int64_t* offsets, int64_t layer, IndexerArgs args,
                  bool selects, Stream stream);
Status RunIndexer(Step& step, int64_t layer, IndexerArgs args, bool selects, Stream stream);

struct LatentLayers {
  std::optional<int64_t> window;
  std::optional<int64_t> entries;
  Tensor new_latents;  // [rows, dim], or not given.
};

// A scale of 0 stands for 1 / sqrt(dim). Pages whose codes are not given are left out.
Status AttendLatent(Backend& backend, LatentArgs args, Stream stream);
Status AttendLatent(Batch batch, const int64_t* offsets, const LatentLayers& layers,
                    LatentArgs args, Stream stream);
// A step's latents have been appended.
Status AttendLatent(Step& step, const LatentLayers& layers, LatentArgs args, Stream stream);

}  // namespace kvs
