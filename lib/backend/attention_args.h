// The arguments of the attention kernels, under the rules of arguments.h. Where a shape begins with
// a batch axis, that axis has stride 0 if all sequences are packed into its one entry.
#pragma once

#include <span>

#include "backend/arguments.h"
#include "backend/mask.h"

namespace kvs {

inline constexpr int64_t kMaxSplits = 256;

// One sequence of a batch. Its keys are the paged tokens, then its rows of the new keys.
struct AttentionRequest {
  int64_t tokens() const { return paged_tokens + new_rows.count; }
  int64_t QueryPosition(int64_t query) const { return tokens() - queries.count + query; }

  // No query from `first` to `last` sees a key outside this.
  Visible Reach(const Mask& mask, int64_t first, int64_t last) const {
    if (mask.tensor_reveals) return {mask.Oldest(QueryPosition(first)), tokens()};
    if (mask.tree) return {mask.Begin(QueryPosition(0)), tokens()};
    return {mask.Begin(QueryPosition(first)), mask.End(QueryPosition(last), tokens())};
  }
  Visible Reach(const Mask& mask) const { return Reach(mask, 0, queries.count - 1); }

  RowRange queries;
  PageList table;
  int64_t paged_tokens = 0;
  RowRange new_rows;
  int64_t first_held = 0;  // A window has freed the positions before this.
  int64_t index = 0;       // In the call's batch.
};

// Keys or values in the caller's memory, with any strides.
struct TokenTensor {
  Tensor rows;    // [pages or batch, slots, heads, dim] floats or fp8
  Tensor scales;  // [pages or batch, slots, heads] f32, or not given.
};

// Values that are a slice of the keys are given as the keys.
struct TokenTensors {
  bool given() const { return keys.rows.given(); }

  TokenTensor keys;
  TokenTensor values;
};

// Its axes of size 1 have stride 0.
struct MaskTensor {
  Tensor values;                // [batch, q_heads, queries, keys] bool or floats, or not given.
  bool packed_rows = false;     // Rows are those of the packed queries.
  bool packed_columns = false;  // Columns are the rows of the packed keys.
};

struct AttentionArgs {
  int64_t q_heads() const { return queries.shape[2]; }
  int64_t group() const { return q_heads() / layer->heads; }
  int64_t page_tokens() const { return pool.given() ? pool.keys.rows.shape[1] : kPageTokens; }

  // If the caller holds every key as a tensor, this has only the sizes.
  const LayerStorage* layer = nullptr;
  std::span<const AttentionRequest> requests;
  Tensor queries;         // [batch, rows, q_heads, key_dim]
  TokenTensors pool;      // If given, it holds the unsealed pages in place of `layer`.
  TokenTensors new_rows;  // Or not given.
  Tensor sinks;           // [q_heads] f32, or not given.
  Tensor slopes;          // [q_heads] f32, or not given.
  Tensor output;          // [batch, rows, q_heads, value_dim]
  Tensor lse;             // [batch, rows, q_heads] f32, or not given.
  Mask mask;
  MaskTensor mask_tensor;
  Tensor key_ranges;  // [sequences, 2] integers, or not given.
  float scale = 1;
  float softcap = 0;
  int splits = 0;  // 0 lets the backend choose.
  bool deterministic = false;
  bool naive = false;

  // If given, these take the place of the paged tokens, and `mask` does not hide them.
  Tensor positions;  // [rows, 1 or heads or q_heads, width] integers; -1 is padding.
  Tensor bias;       // The same shape in f32, or not given.
};

// A batch that the caller describes in device memory, so that only a backend can make its requests.
// Each tensor holds integers, or is not given.
struct CallerBatch {
  int64_t count = 0;
  Tensor query_offsets;  // [count + 1]; without them, a sequence has all the rows.
  Tensor key_offsets;    // Likewise.
  Tensor lengths;        // [count]
  Tensor page_table;     // [count, width]
  int64_t sealed_pages = 0;
  int64_t max_queries = kInt64Max;  // For one sequence.
  int64_t max_keys = kInt64Max;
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
