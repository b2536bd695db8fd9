// Making entries, and transforming vectors as entries are. The public header gives the contracts.
#pragma once

#include "ops/deepseek/entry_sources.h"

namespace kvs {

// Each takes its transform from `call`.
Status TransformVectors(Backend& backend, TransformArgs args, const TransformCall& call,
                        Stream stream);
Status Compress(Backend& backend, CompressArgs args, const TransformCall& call, Stream stream);
// `args` has only the values, the gates and the bias.
Status Compress(Batch batch, const int64_t* offsets, int64_t layer, CompressArgs args,
                const TransformCall& call, Stream stream);

}  // namespace kvs
