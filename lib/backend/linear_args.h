// The checked arguments of matrix-vector products. Tensors are in device memory; spans are in host
// memory and last for the call.
#pragma once

#include <span>

#include "core/tensor_view.h"

namespace kvs {

// A matrix's rows or its columns have adjacent elements. A GPU takes only the first kind.
struct GemvArgs {
  Tensor a;  // [outputs, inputs]
  Tensor x;  // [rows, inputs]
  Tensor y;  // [rows, outputs]
  bool accumulate = false;
};

// In an empty slot, neither tensor is given.
struct LowRankAdapter {
  Tensor a;  // [rank, inputs]
  Tensor b;  // [outputs, rank]
  float scale = 0;
};

inline constexpr int64_t kNoAdapter = -1;

struct LoraArgs {
  std::span<const LowRankAdapter> adapters;
  Tensor ids;  // [rows], whose contents are not yet checked. If not given, every id is 0.
  Tensor x;    // [rows, inputs]
  Tensor y;    // [rows, outputs]
};

}  // namespace kvs
