// Reshaped views of a tensor. An absent tensor (`!given()`) stays absent.
#pragma once

#include <algorithm>

#include "core/tensor_view.h"

namespace kvs {

inline bool HasAdjacentElements(const Tensor& tensor) {
  return tensor.width() <= 1 || tensor.strides[tensor.rank - 1] == SizeOf(tensor.type);
}

// Prepends axes of size 1, and broadcasts (stride 0) every axis of size 1 but the last.
inline Tensor WithRank(Tensor tensor, int rank) {
  if (!tensor.given()) return tensor;
  const int added = rank - tensor.rank;
  for (int axis = rank - 1; axis >= 0; --axis) {
    tensor.shape[axis] = axis < added ? 1 : tensor.shape[axis - added];
    const bool repeats = axis < added || (tensor.shape[axis] == 1 && axis + 1 < rank);
    tensor.strides[axis] = repeats ? 0 : tensor.strides[axis - added];
  }
  tensor.rank = rank;
  return tensor;
}

// WithRank that broadcasts the last axis too.
inline Tensor Broadcast(const Tensor& tensor, int rank) {
  Tensor wide = WithRank(tensor, rank);
  if (wide.shape[rank - 1] == 1) wide.strides[rank - 1] = 0;
  return wide;
}

// Shrinks each broadcast axis to size 1, so that a check visits each element once.
inline Tensor WithoutRepeats(Tensor tensor) {
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.strides[axis] == 0) tensor.shape[axis] = 1;
  }
  return tensor;
}

// At most that many entries of the first axis.
inline Tensor FirstRows(Tensor tensor, int64_t rows) {
  tensor.shape[0] = std::min(tensor.shape[0], rows);
  return tensor;
}

// One index of the first axis.
inline Tensor SliceOf(Tensor tensor, int64_t index) {
  if (!tensor.given()) return tensor;
  tensor.data = tensor.At(index);
  std::shift_left(tensor.shape.begin(), tensor.shape.end(), 1);
  std::shift_left(tensor.strides.begin(), tensor.strides.end(), 1);
  tensor.shape.back() = tensor.strides.back() = 0;
  --tensor.rank;
  return tensor;
}

// For checking the shape of a tensor whose last axis may have any stride; not for reading it.
inline Tensor AnyStrides(Tensor tensor) {
  if (tensor.given()) tensor.strides[tensor.rank - 1] = SizeOf(tensor.type);
  return tensor;
}

}  // namespace kvs
