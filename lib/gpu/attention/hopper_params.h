// The arguments of FlashAttention-3, which runs on sm_90a alone.
#pragma once

#include "gpu/attention/attention_params.h"
#include "gpu/runtime/driver.h"

namespace kvs::gpu {

// Tiles lie in shared memory as slabs of 64 channels: [dim / 64, rows or tokens, 128 bytes].
struct HopperShape {
  static constexpr int kRows = 128;
  static constexpr int kStages = 2;
  static constexpr int kSlabChannels = 64;
  static constexpr int kLeastBoxTokens = 8;  // The swizzle's period.
  static constexpr int kFixedBytes = 4096;   // With room to align the tiles.

  constexpr uint32_t variant() const {
    return static_cast<uint32_t>(dim) << 4 | static_cast<uint32_t>(type);
  }
  // The sums of the widest heads leave registers for only half the scores.
  constexpr int tokens() const { return dim == 256 ? 64 : 128; }
  constexpr int query_bytes() const { return 2 * kRows * dim; }
  constexpr int tile_bytes() const { return 2 * tokens() * dim; }
  constexpr int shared_bytes() const {
    return kFixedBytes + query_bytes() + 2 * kStages * tile_bytes();
  }

  Type type;  // Of queries, keys and values: f16 or bf16.
  int dim;    // 64, 128 or 256. Narrower heads are padded.
};

// The call has one pass, and only rules of position hide keys.
struct HopperParams {
  static constexpr char kName[] = "hopper";

  TensorMap maps[kSourceKinds][2];  // Over [channels, slots, heads, pages or batch].
  AttentionCall call;
  int page_box_tokens;  // A box of new rows has kPageTokens.
};

}  // namespace kvs::gpu
