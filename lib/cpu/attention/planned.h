// The CPU's plans, and their runs, which lie wholly in the caller's workspace.
#pragma once

#include "backend/attention_args.h"
#include "backend/dispatch.h"
#include "cpu/runtime/machine.h"

namespace kvs::cpu {

extern const DispatchRules kRules;

// See Backend for the contract.
Status AttendPlanned(Machine machine, const AttentionArgs& args, const CallerBatch& batch,
                     const PlanShape& shape, const Workspace& workspace);

// One worker's share of a run that was deferred.
Status RunPart(const Workspace& workspace, int64_t part);

}  // namespace kvs::cpu
