// Split-K counts and workspaces on NVIDIA and AMD GPUs. Plans report them, and launches follow.
#pragma once

#include "backend/dispatch.h"

namespace kvs::gpu {

extern const DispatchRules kCudaRules;
extern const DispatchRules kHipRules;

// A sequence with no more queries than this decodes, whatever else is in its batch.
int64_t MostDecodingQueries(int64_t group);
// Into how many parts a launch cuts the keys. A sequence uses fewer if it is short.
int64_t SplitsFor(const DeviceInfo& device, const PlanShape& shape, bool decode);
// The same for a call with lists of positions, whose rows fill that many `blocks`.
int64_t ListSplitsFor(const DeviceInfo& device, PlanShape shape, int64_t width, int64_t blocks);
int64_t PlannedListSplits(const DeviceInfo& device, const PlanShape& shape);

}  // namespace kvs::gpu
