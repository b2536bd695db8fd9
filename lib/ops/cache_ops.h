// Reserving, appending and reading. The public headers give the contracts.
#pragma once

#include "ops/batch.h"

namespace kvs {

struct ReserveOptions {
  bool undoable = false;
  bool cost_only = false;
};

// Returns the cost in bytes.
StatusOr<int64_t> Reserve(Batch batch, const int64_t* tokens, ReserveOptions options);
// Each ends an undoable batch.
void KeepBatch(Batch batch);
Status UndoBatch(Batch batch);

Status AppendTokens(Batch batch, const int64_t* offsets, int64_t layer, const Tensor& keys,
                    const Tensor& values, Stream stream);

Status ReadTokens(const Sequence& sequence, int64_t layer, int64_t first, const Tensor& keys,
                  const Tensor& values, Stream stream);

}  // namespace kvs
