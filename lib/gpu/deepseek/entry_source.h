// What the launch code over entries shares.
#pragma once

#include "gpu/deepseek/entries_params.h"
#include "gpu/runtime/queue.h"

namespace kvs::gpu {

// The bytes, up to 16, to which each vector of the last axis is aligned.
int VectorAlignment(const Tensor& tensor);

RaggedRows RaggedRowsOf(const std::optional<StepRows>& step, const Tensor& offsets,
                        int64_t requests, int64_t rows);

// Uploads any chains, unless they are a step's.
StatusOr<EntrySource> EntrySourceOf(Queue& queue, const EntryPages& pages);

// The most entries that a request can have.
int64_t MostEntries(const EntryPages& pages);

// f16 or bf16; or f32 if the entries' format or alignment rules out the matrix instructions.
Type TiledOperandsOf(const EntrySource& source);

}  // namespace kvs::gpu
