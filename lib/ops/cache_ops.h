// Reserving, appending and reading. The public headers give the contracts.
#pragma once

#include "ops/batch.h"

namespace kvs {

StatusOr<int64_t> ReserveCost(Batch batch, const int64_t* tokens);
Status Reserve(Batch batch, const int64_t* tokens);

Status AppendTokens(Batch batch, const int64_t* offsets, int64_t layer, const Tensor& keys,
                    const Tensor& values, Stream stream);

Status ReadTokens(const Sequence& sequence, int64_t layer, int64_t first, const Tensor& keys,
                  const Tensor& values, Stream stream);

}  // namespace kvs
