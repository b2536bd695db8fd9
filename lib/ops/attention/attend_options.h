// The options that every attention call shares. The public headers give the contracts.
#pragma once

#include "backend/backend.h"

namespace kvs {

struct AttendOptions {
  Tensor sinks;
  Tensor slopes;
  Tensor mask_tensor;
  Tensor key_ranges;
  Tensor lse;
  Mask mask;
  float scale = 0;  // 0 for 1 / sqrt(key_dim).
  float softcap = 0;
  int64_t splits = 0;
  bool deterministic = false;
  bool naive = false;
  bool hopper = false;
};

// How a call's tensors hold its sequences.
struct BatchShape {
  int64_t count;
  bool packed_keys = false;
  int64_t key_rows = kAnySize;  // Of a packed or dense tensor that holds all the keys.
};

// Checks the options against the call's tensors, whose own shapes have been checked, and fills the
// parts of `args` that come from either. `args.layer` is set.
Status ApplyOptions(const AttendOptions& options, const Tensor& queries, const Tensor& output,
                    BatchShape batch, AttentionArgs& args);

Status CheckContents(Backend& backend, const AttendOptions& options, const Tensor& queries,
                     Stream stream);

// Checks the budget and the reports, and mixes the layer into the seed.
StatusOr<SparseArgs> PrepareSparse(SparseArgs sparse, int64_t layer, int64_t count,
                                   const AttentionArgs& args);

// Checks that no output of the call overlaps itself, another, or an input; `more` are inputs too.
Status CheckOverlaps(const AttentionArgs& args, const SparseArgs* sparse, const Tensor& workspace,
                     std::initializer_list<const Tensor*> more);

}  // namespace kvs
