// The arguments of the attention kernels, under the rules of arguments.h. Where a shape begins with
// a batch axis, that axis has stride 0 if all sequences are packed into its one entry.
#pragma once

#include <span>

#include "backend/arguments.h"
#include "backend/attention_options.h"
#include "backend/dispatch.h"
#include "backend/rope.h"
#include "backend/sparse_rule.h"

namespace kvs {

// Keys or values in the caller's memory, with any strides.
struct TokenTensor {
  Tensor rows;    // [pages or batch, slots, heads, dim] floats or fp8
  Tensor scales;  // [pages or batch, slots, heads] f32, or not given.
};

// Values that are a slice of the keys are given as the keys.
struct TokenTensors {
  constexpr bool given() const { return keys.rows.given(); }

  TokenTensor keys;
  TokenTensor values;
};

// All the memory of a planned run.
struct Workspace {
  uint8_t* data;
  int64_t bytes;
  int workers;   // As planned.
  uint64_t tag;  // Tells one plan from another.
  bool defer;    // Only record the run, for a host's workers to carry out.
};

// src/ fills in the caller's tensors as they were given. Once lib/ops has checked them, it adds the
// batch axes shown here and passes the same struct to the backend.
struct AttentionArgs : AttentionOptions {
  int64_t q_heads() const { return queries.shape[2]; }
  int64_t group() const { return q_heads() / layer->heads; }
  int64_t page_tokens() const { return pool.given() ? pool.keys.rows.shape[1] : kPageTokens; }

  // If the caller holds every key as a tensor, this has only the sizes.
  const LayerStorage* layer = nullptr;
  Tensor queries;         // [batch, rows, q_heads, key_dim]
  TokenTensors pool;      // If given, it holds the unsealed pages in place of `layer`.
  TokenTensors new_rows;  // Or not given.
  Tensor sinks;           // [q_heads] f32, or not given.
  Tensor output;          // [batch, rows, q_heads, value_dim]
  Tensor lse;             // [batch, rows, q_heads] f32, or not given.
  bool marked = false;    // Whether a caller's table has marks. A cache's has only offsets.
  // Given if any request may have offsets. A caller's frequencies are in host memory.
  RopeRule rope;

  // The sequences, in one of three forms: requests in host memory, requests in device memory, or
  // the caller's tensors, from which the backend makes requests.
  std::span<const AttentionRequest> requests;
  ResidentRequests resident;
  const CallerBatch* batch = nullptr;
  // One for each of a cache's requests, or none. They show a device's host code what is shared.
  std::span<const MirroredRequest> mirrors;

  // A call has lists of positions or a budget, or neither.
  // Listed positions take the place of the paged tokens, and `mask` does not hide them.
  Tensor positions;  // [rows, 1 or heads or q_heads, width] integers; -1 is padding.
  Tensor bias;       // The same shape in f32, or not given.
  const SparseArgs* sparse = nullptr;
  const PlanShape* plan = nullptr;
  Workspace workspace{};  // With a plan, the run takes no other memory.

  std::span<uint8_t> scratch;  // Without one, device memory to use before allocating any.
};

struct MergeArgs {
  Tensor outputs;  // [parts, rows, heads, dim] floats
  Tensor lses;     // [parts, rows, heads] f32
  Tensor output;   // [rows, heads, dim] floats
  Tensor lse;      // [rows, heads] f32, or not given.
};

}  // namespace kvs
