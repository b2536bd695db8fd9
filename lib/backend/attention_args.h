// The arguments of the attention kernels, under the rules of arguments.h. Where a shape begins with
// a batch axis, that axis has stride 0 if all sequences are packed into its one entry.
#pragma once

#include <span>

#include "backend/arguments.h"
#include "backend/mask.h"

namespace kvs {

inline constexpr int64_t kMaxSplits = 256;

struct AttentionArgs {
  int64_t q_heads() const { return queries.shape[2]; }
  int64_t group() const { return q_heads() / layer->heads; }
  int64_t page_tokens() const { return pool.given() ? pool.keys.rows.shape[1] : kPageTokens; }

  // If the caller holds every key as a tensor, this has only the sizes.
  const LayerStorage* layer = nullptr;
  std::span<const AttentionRequest> requests;
  ResidentRequests resident;   // If given, it takes the place of `requests`.
  std::span<uint8_t> scratch;  // Device memory to use before allocating any.
  Tensor queries;              // [batch, rows, q_heads, key_dim]
  TokenTensors pool;           // If given, it holds the unsealed pages in place of `layer`.
  TokenTensors new_rows;       // Or not given.
  Tensor sinks;                // [q_heads] f32, or not given.
  Tensor slopes;               // [q_heads] f32, or not given.
  Tensor output;               // [batch, rows, q_heads, value_dim]
  Tensor lse;                  // [batch, rows, q_heads] f32, or not given.
  Mask mask;
  MaskTensor mask_tensor;
  Tensor key_ranges;  // [sequences, 2] integers, or not given.
  float scale = 1;
  float softcap = 0;
  int splits = 0;  // 0 lets the backend choose.
  bool deterministic = false;
  bool naive = false;
  bool hopper = false;

  // If given, these take the place of the paged tokens, and `mask` does not hide them.
  Tensor positions;  // [rows, 1 or heads or q_heads, width] integers; -1 is padding.
  Tensor bias;       // The same shape in f32, or not given.
};

// All the memory of a planned run.
struct Workspace {
  uint8_t* data;
  int64_t bytes;
  int workers;   // As planned.
  uint64_t tag;  // Tells one plan from another.
  bool defer;    // Only record the run, for a host's workers to carry out.
};

struct MergeArgs {
  Tensor outputs;  // [parts, rows, heads, dim] floats
  Tensor lses;     // [parts, rows, heads] f32
  Tensor output;   // [rows, heads, dim] floats
  Tensor lse;      // [rows, heads] f32, or not given.
};

}  // namespace kvs
