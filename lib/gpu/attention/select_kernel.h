// Chooses the attention kernel. Launches, plans and a layer's info all use this one answer.
#pragma once

#include <string>

#include "gpu/attention/attention_run.h"
#include "gpu/attention/warp_decode_params.h"

namespace kvs::gpu {

enum class KernelKind : uint8_t { kGeneral, kPrefill, kDecode, kWarpDecode, kHopper };

struct KernelChoice {
  // Whether they are the same compiled kernel.
  bool operator==(const KernelChoice& other) const {
    return kind == other.kind && variant == other.variant;
  }

  KernelKind kind = KernelKind::kGeneral;
  uint32_t variant = 0;
  TileMemory tile_memory{};  // For kPrefill and kDecode.
  WarpMemory warp_memory{};  // For kWarpDecode.
};

// The kernel for one of the run's passes. It touches no device. With `gpu`, it also passes over
// kernels that the backend library was built without.
KernelChoice SelectKernel(const DeviceInfo& device, const AttentionRun& run, const KeyPass& pass,
                          const Gpu* gpu);
// The same for a typical call of that shape: its rows are contiguous and aligned, its queries have
// the keys' type, and only their positions hide keys.
KernelKind SelectKernel(const DeviceInfo& device, const PlanShape& shape, bool decode,
                        const Gpu* gpu = nullptr);

// Such as "warp_decode". The tiled kernels have "-small" on a device with little shared memory.
std::string KernelName(const DeviceInfo& device, KernelKind kind);

bool UsesMatrixInstructions(const Format& format, int64_t dim);
bool WarpDecodeTakesHeads(const DeviceInfo& device, const PlanShape& shape);
TileShape TilesFor(const DeviceInfo& device, const PlanShape& shape, bool decode);

}  // namespace kvs::gpu
