// The matrix products of attention. Scores are queries times keys, and outputs are weights times
// values; both are C[rows, columns] from A[rows, steps] and B[steps, columns] in 32-bit elements.
#pragma once

#include "cpu/runtime/kernels/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

// C = gain * (A B) + offset, with one of each a row. Without offsets, C is added to.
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
  PrefetchQueue* queue;  // Or null.
};

enum class Operands : uint8_t {
  kFloats,
  kBf16Pairs,
  kWords,
  kKeyBytes,    // A is signed and B unsigned.
  kValueBytes,  // A is unsigned and B signed.
};

void MultiplyStaged(Operands operands, const Product& product, const float* b, int64_t b_stride);

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
