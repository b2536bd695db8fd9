// Turns the ABI's tensors and batches into the library's.
#pragma once

#include "absl/container/inlined_vector.h"
#include "handles.h"

namespace kvs {

// Checks a caller's tensor. Null gives an absent one (`!given()`).
StatusOr<Tensor> ViewOf(const kvs_tensor* tensor, const char* name, Device device);

// May be empty; otherwise all of one cache.
using Sequences = absl::InlinedVector<Sequence*, 8>;
StatusOr<Sequences> SequencesOf(kvs_sequence* const* sequences, int64_t count);

// A batch without sequences is valid if its tensor is null or has no rows.
Status CheckNoRows(const kvs_tensor* tensor, const char* name);

}  // namespace kvs
