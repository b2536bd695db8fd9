// How much shared memory a device has, and where a pass's keys and values are staged in it.
#pragma once

#include <optional>

#include "backend/dispatch.h"
#include "gpu/attention/warp_decode_params.h"

namespace kvs::gpu {

// 90 for "sm_90" or "sm_90a"; 0 if the device is not NVIDIA's.
int ComputeCapability(const DeviceInfo& device);
inline bool IsNvidia(const DeviceInfo& device) { return device.architecture.starts_with("sm_"); }
inline bool IsHopper(const DeviceInfo& device) { return ComputeCapability(device) == 90; }
inline MatrixLayout MatrixLayoutOf(const DeviceInfo& device) {
  if (IsNvidia(device)) return MatrixLayout::kMma;
  return device.architecture.starts_with("gfx9") ? MatrixLayout::kMfma : MatrixLayout::kWmma;
}
inline bool HasWarpDecode(const DeviceInfo& device) {
  return MatrixLayoutOf(device) != MatrixLayout::kWmma;
}
// The most that a block may take.
int64_t SharedBytesOf(const DeviceInfo& device);
// Less than an A100, so that pipelines are short and prefill's tiles small.
bool HasLittleSharedMemory(const DeviceInfo& device);

// Whether a TileShape that is `plain` can take the pass, with operands of that type.
bool IsPlain(const AttentionCall& call, const KeyPass& pass, Type type);

// For the prefill and decode kernels. If no layout fits the device, it gives the smallest.
TileMemory PlanTileMemory(const DeviceInfo& device, const TileShape& shape,
                          const AttentionCall& call, const KeyPass& pass);
// For the warp decode kernel. Empty if that cannot copy the pass's rows, or they do not fit.
std::optional<WarpMemory> PlanWarpMemory(const DeviceInfo& device, const AttentionCall& call,
                                         const KeyPass& pass);

}  // namespace kvs::gpu
