// The checks that every attention call makes, whether on a batch of sequences, in a step, or over
// the caller's keys. The public headers give the contracts.
#pragma once

#include "backend/backend.h"
#include "ops/batch_rows.h"

namespace kvs {

// How a call's tensors hold its sequences.
struct BatchShape {
  int64_t count;
  bool packed_keys = false;
  int64_t key_rows = kAnySize;  // Of a packed or dense tensor that holds all the keys.
  OwnedRows rows{};             // Of the queries. A step's tensors may have more.
};

Status CheckBudget(const SparseRule& sparse);
// Checks `args.positions` and `args.bias` against packed queries and `args.layer`.
Status CheckLists(const AttentionArgs& args);

// Checks the options, any budget and its reports, overlaps, and contents, in that order. Then it
// readies `args` for the backend: it derives the logits' rule and adds the batch axes.
// `args.layer` is set, and the shapes of the queries, keys, values and output have been checked.
// No output may overlap `workspace` or `more_inputs` either.
Status CheckAttention(Backend& backend, AttentionArgs& args, const BatchShape& batch, Stream stream,
                      const Tensor& workspace = {},
                      std::initializer_list<const Tensor*> more_inputs = {});

}  // namespace kvs
