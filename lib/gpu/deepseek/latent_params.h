// Latent attention. A block takes some heads of one row, over one split of that row's keys.
#pragma once

#include "gpu/deepseek/entries_params.h"
#include "gpu/runtime/faults.h"

namespace kvs::gpu {

inline constexpr int kLatentKeys = 32;  // Splits are whole tiles of so many.
inline constexpr int kMostLatentSplits = 128;
inline constexpr int kTiledLatentDim = 576;
inline constexpr int kTiledLatentValueDim = 512;
inline constexpr int kGeneralLatentHeads = 8;

// Of a head's base-2 scores. With no keys, the sum is 0.
struct alignas(8) LatentState {
  float max = -kF32Max;
  float sum = 0;
};

struct LatentResults {
  constexpr int value_dim() const { return static_cast<int>(output.shape[2]); }
  constexpr int partial_width() const { return (value_dim() + 3) / 4 * 4; }

  Tensor output;
  Tensor lse;
  Tensor sinks;
  Tensor frequencies;
  Tensor positions;
  FaultWord faults;
  int splits = 1;
  LatentState* states = nullptr;  // [rows, heads, splits], if there are several.
  float* partials = nullptr;      // [rows, heads, splits, partial_width], not normalised.
};

// The variant of `rows` rows of 16-bit operands; or with f32, the general kernel.
constexpr uint32_t LatentVariant(Type operands, int rows) {
  return operands == Type::kF32 ? 0 : static_cast<uint32_t>(operands) << 8 | rows;
}

// RDNA3 holds each operand twice, which leaves too few registers for 32 rows.
inline constexpr int kMostWmmaLatentRows = 16;

// The general kernel's shared memory: a key for each head's threads to decode, then room to undo
// their rotation or else the output's RoPE.
constexpr int GeneralLatentBytes(int dim, bool mixes_groups) {
  return 4 * dim * (kGeneralLatentHeads + (mixes_groups ? kGeneralLatentHeads : 1));
}

// Along x, a block for each (row, block of heads); along y, for each split. See LatentArgs.
struct LatentParams {
  static constexpr char kName[] = "latent";

  RaggedRows ragged;
  Tensor queries;
  EntrySource latents;
  int64_t window = 0;
  Tensor new_records;
  EntrySource entries;
  Tensor indices;
  Tensor cutoff;
  float scale = 1;  // To base 2.
  int query_alignment = 1;
  int head_blocks = 1;
  int terms = 1;  // If 2, each head has a second row with its query's and weights' rounding errors.
  LatentResults results;
};

// A block for each (row, head).
struct LatentMergeParams {
  static constexpr char kName[] = "latent_merge";

  LatentResults results;
  const int32_t* owners = nullptr;  // As in RaggedRows.
};

}  // namespace kvs::gpu
