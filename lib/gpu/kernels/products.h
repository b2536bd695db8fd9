// What the kernels of matrix-vector products share.
#pragma once

#include "gpu/kernels/octets.h"
#include "gpu/params/linear.h"

namespace kvs::gpu {

KVS_DEVICE bool HasAlignedRows(const FloatMatrix& matrix) {
  return IsChunkAligned(matrix.data) && matrix.stride % 16 == 0;
}

// Saturating f16, or losing a NaN, would hide a fault in the caller's model.
KVS_DEVICE void StoreProduct(const Product& product, int64_t row, int64_t output, float sum) {
  constexpr uint32_t kNanInBoth = 0x7FC0;
  const Type type = product.y.type;
  uint8_t* to = product.y.Row(row) + output * SizeOf(type);
  const float value = product.scale * sum + (product.accumulate ? ReadFloat(type, to) : 0);
  if (type == Type::kF32) return Write(value, to);
  const uint32_t pair = type == Type::kF16 ? PackF16(value, 0) : PackBf16(value, 0);
  Write(static_cast<uint16_t>(fabsf(value) <= kInfinity ? pair : kNanInBoth), to);
}

}  // namespace kvs::gpu
