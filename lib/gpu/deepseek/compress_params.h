// The transforms of vectors, and the window compressor.
#pragma once

#include "gpu/deepseek/entries_params.h"
#include "gpu/pages/teams.h"
#include "gpu/runtime/faults.h"

namespace kvs::gpu {

// See Transform.
struct TransformView {
  int dim = 0;
  bool norm = false;
  bool hadamard = false;
  double epsilon = 0;
  Tensor norm_weights;
  Tensor frequencies;
  CodecView snap;
};

// Beside a vector: room for its snapped record, which is at most that of fp8_latent.
constexpr int SnapSpareFloats(const CodecView& snap) {
  return (snap.row_bytes + snap.scale_bytes + 3) / 4;
}

// A block for each (row, run of heads), and a team for each head. RoPE's angles follow the teams'
// shared memory.
struct TransformParams {
  static constexpr char kName[] = "transform";

  TransformView transform;
  TeamPlan plan;
  int head_blocks = 1;
  Tensor vectors;
  Tensor positions;
  Tensor output;
  FaultWord faults;
};

// See CompressArgs.
struct CompressView {
  int ratio = 0;
  int width = 0;
  RaggedRows ragged;
  Tensor lengths;
  Tensor values;
  Tensor gates;
  Tensor rings;
  Tensor ring_ids;
  EntrySource entries;
  FaultWord faults;
};

// A block for each window that may close. Request r's begin at offsets[r] / ratio + r, which needs
// no running sum; a step's requests have equally many. The launch adds shared memory for the entry,
// its spare floats and RoPE's angles.
struct CloseWindowsParams {
  static constexpr char kName[] = "close_windows";

  CompressView view;
  TransformView transform;
  int spare_floats = 0;
  Tensor bias;
  const EntryChain* state_chains = nullptr;
  uint8_t* state_base = nullptr;
  PageLayout state_layout;
  Tensor closed;
};

// Along x, a block for each request; along y, they stride over the rows that its ring keeps.
struct UpdateRingsParams {
  static constexpr char kName[] = "update_rings";

  CompressView view;
};

}  // namespace kvs::gpu
