// The CPU's plans, and their runs, which lie wholly in the caller's workspace.
#pragma once

#include "backend/attention_args.h"
#include "cpu/runtime/machine.h"

namespace kvs::cpu {

extern const DispatchRules kRules;

// Runs, or records for RunPart, a call that has a plan.
Status AttendPlanned(Machine machine, const AttentionArgs& args);

// One worker's share of a run that was deferred.
Status RunPart(const Workspace& workspace, int64_t part);

}  // namespace kvs::cpu
