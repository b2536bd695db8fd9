// The launch rules of NVIDIA and AMD GPUs. Plans report them, and launches follow them.
#pragma once

#include <string>

#include "backend/dispatch.h"
#include "gpu/attention/hopper_params.h"
#include "gpu/attention/tile_memory.h"

namespace kvs::gpu {

extern const DispatchRules kCudaRules;
extern const DispatchRules kHipRules;

bool IsNvidia(const DeviceInfo& device);
// The most that a block may take.
int64_t SharedBytesOf(const DeviceInfo& device);
// Likewise, if so many share a processor.
int64_t SharedBytesOfBlock(const DeviceInfo& device, int residents);
// Then pipelines are short, and prefill's tiles small.
bool HasLittleSharedMemory(const DeviceInfo& device);

bool UsesMatrixInstructions(const Format& format, int64_t dim);
// Whether the decode or prefill kernel takes that shape's formats, and is switched on.
bool RunsTiles(const DeviceInfo& device, const PlanShape& shape, bool decode);
TileShape TilesFor(const DeviceInfo& device, const PlanShape& shape, bool decode, Type type);
// Whether FlashAttention-3 is asked for, takes that shape, and is switched on.
bool RunsHopper(const DeviceInfo& device, const PlanShape& shape, bool decode);
HopperShape HopperTilesFor(const PlanShape& shape);
// Such as "decode-small", or "naive".
std::string KernelWord(const DeviceInfo& device, bool decode, bool tiled);

// A sequence with no more queries than this decodes, whatever else is in its batch.
int64_t MostDecodingQueries(int64_t group);
// Into how many parts a launch cuts the keys. A sequence uses fewer if it is short.
int64_t SplitsFor(const DeviceInfo& device, const PlanShape& shape, bool decode);
// The same where there are lists, whose `blocks` each have some rows.
int64_t ListSplitsFor(const DeviceInfo& device, const PlanShape& shape, int64_t blocks);

}  // namespace kvs::gpu
