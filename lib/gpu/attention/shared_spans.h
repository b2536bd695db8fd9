// Reads the pages that a batch's sequences share once, for all their rows together.
#pragma once

#include "gpu/attention/attention_run.h"

namespace kvs::gpu {

// Attends the shared prefixes of a run that decodes, if that saves enough or `always`. The run then
// leaves those tokens out, and joins their states to its own.
Status AttendSharedSpans(Queue& queue, const AttentionArgs& args, AttentionRun& run,
                         bool always = false);

}  // namespace kvs::gpu
