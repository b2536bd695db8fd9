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
  // A step has these two in place of offsets; see StepRows.
  const RowRange* ranges = nullptr;
  const int32_t* owners = nullptr;
};

// The type that a format is multiplied in. Packed formats are exact in bf16, apart from the scale
// of fp8_scaled.
constexpr Type OperandTypeOf(const FormatTraits& format) {
  if (format.packed()) return Type::kBf16;
  return format.compressed() ? Type::kF32 : format.type();
}

}  // namespace kvs::gpu
