// What the kernels of matrix-vector products share.
#pragma once

#include "gpu/linear/linear_params.h"
#include "gpu/primitives/octets.h"

namespace kvs::gpu {

KVS_DEVICE bool HasAlignedRows(const FloatMatrix& matrix) {
  return IsChunkAligned(matrix.data) && matrix.stride % 16 == 0;
}

KVS_DEVICE void StoreProduct(const Product& product, int64_t row, int64_t output, float sum) {
  const Type type = product.y.type;
  uint8_t* to = product.y.Row(row) + output * SizeOf(type);
  WriteFloat(type, product.scale * sum + (product.accumulate ? ReadFloat(type, to) : 0), to);
}

}  // namespace kvs::gpu
