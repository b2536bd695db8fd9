// The matrix products of attention. Scores are queries times keys, and outputs are weights times
// values; both are C[rows, columns] from A[rows, steps] and B[steps, columns] in 32-bit elements.
#pragma once

#include "cpu/simd/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

// C = gain * (A B) + offset, or, if `keep` is given, C = keep * C + gain * (A B). One of each a
// row.
struct Product {
  const void* a;
  int64_t a_stride;
  float* c;
  int64_t c_stride;
  int64_t rows;
  int64_t steps;
  int64_t columns;  // Rounded up to whole vectors by the kernels.
  const float* gain;
  const float* offset;
  const float* keep;
  PrefetchQueue* queue;  // Or null.
};

enum class Operands : uint8_t {
  kFloats,
  kWords,
  kKeyBytes,    // A is signed and B unsigned.
  kValueBytes,  // A is unsigned and B signed.
};

void MultiplyStaged(Operands operands, const Product& product, const float* b, int64_t b_stride);

// For up to kMostDirectRows rows. These two read the tile's f32, f16 or bf16 rows, whose size is
// whole vectors, and prefetch the next tile's.
void MultiplyKeysDirect(const Product& product, const TileSide& keys);  // C = A B
void MultiplyValuesDirect(const Product& product, const TileSide& values);

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
