// Reads the pages that a batch's sequences share once, for all their rows together.
#pragma once

#include "gpu/attention/attention_run.h"

namespace kvs::gpu {

// Attends the shared prefixes of a run that decodes, if that may save enough or `always`. The run
// then leaves those tokens out, and joins their states to its own. `device` is the one to split
// for.
Status AttendSharedSpans(Queue& queue, const DeviceInfo& device, const AttentionArgs& args,
                         AttentionRun& run, bool always = false);

// The scratch memory that this takes for any call within a plan, with states of that width.
int64_t MostSharingBytes(const DeviceInfo& device, const PlanShape& shape, int64_t state_width);

}  // namespace kvs::gpu
