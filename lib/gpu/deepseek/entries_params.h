// Entries, and the rows of a ragged batch, as the kernels over entries see them.
#pragma once

#include "gpu/pages/views.h"

namespace kvs::gpu {

// See EntryPages.
struct EntrySource {
  constexpr bool given() const { return codec.given(); }

  CodecView codec;
  Tensor codes;
  Tensor scales;
  Tensor table;
  const EntryChain* chains = nullptr;
  int alignment = 1;  // Of every row of codes, in bytes, up to 16.
};

struct RaggedRows {
  Tensor offsets;  // [requests + 1] integers; not given for one request.
  int64_t requests = 0;
  int64_t rows = 0;
};

// Every format but f16, f32 and FibQuant is exact in bf16, apart from the scale of fp8_scaled.
constexpr Type OperandTypeOf(Encoding encoding) {
  if (encoding == Encoding::kF16) return Type::kF16;
  return encoding == Encoding::kBf16 || encoding >= Encoding::kFp4 ? Type::kBf16 : Type::kF32;
}

}  // namespace kvs::gpu
