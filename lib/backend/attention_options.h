// The options of an attention call. src/ fills this one struct, lib/ops checks it in place, and the
// kernels of every device read it. kvsift/attend_options.h gives the contracts.
#pragma once

#include <cstdint>
#include <numbers>

#include "backend/mask.h"
#include "core/tensor_view.h"

namespace kvs {

// Kernels work with base-2 logits: natural ones times this.
inline constexpr float kLog2E = std::numbers::log2e_v<float>;
inline constexpr int64_t kMaxSplits = 256;

// How the product of a query and a key becomes a base-2 logit, before any bias or mask. Kernels
// fold the scale into their queries. For the rest they call AdjustLogits (CPU) or AdjustLogit
// (GPU), and only if adjusts() is true, so a call pays for no option that it leaves out.
struct LogitRule {
  constexpr bool adjusts() const { return softcap != 0; }

  float scale = 0;
  float softcap = 0;  // 0 for none.
  float inverse_softcap = 0;
};

struct MaskTensor {
  // [batch, q_heads, queries, keys] bool or floats, or not given. Axes of size 1 have stride 0.
  Tensor values;
  bool packed_rows = false;     // Rows are those of the packed queries.
  bool packed_columns = false;  // Columns are the rows of the packed keys.
};

// Numbered as kvs_precision.
enum class Precision : uint8_t { kDefault, kInt8 };

// The options that decide which kernel runs, which a plan fixes ahead of its calls.
// It has no tail padding, which the host's and a GPU's compilers might reuse differently.
struct KernelOptions {
  bool deterministic = false;
  bool naive = false;
  Precision precision = Precision::kDefault;
  int64_t splits = 0;              // 0 lets the backend choose.
  uint64_t requested_kernels = 0;  // KernelFamily bits of kernels that run only on request.
};

struct AttentionOptions : KernelOptions {
  // Whether anything but the rules of `mask` hides or biases a key.
  constexpr bool masks_by_tensors() const {
    return mask_tensor.values.given() || slopes.given() || key_ranges.given();
  }

  // These two are as the caller gave them. Kernels read `logits`, which the checks derive.
  float scale = 0;  // 0 for 1 / sqrt(key_dim).
  float softcap = 0;
  LogitRule logits;

  Mask mask;
  MaskTensor mask_tensor;
  Tensor key_ranges;  // [sequences, 2] integers, or not given.
  Tensor slopes;      // [q_heads] f32, or not given.
};

}  // namespace kvs
