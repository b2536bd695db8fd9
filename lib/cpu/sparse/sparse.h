// Runs a sparse attention call. See Backend for the contract.
#pragma once

#include "backend/attention_args.h"
#include "cpu/runtime/machine.h"

namespace kvs::cpu {

void AttendSparse(Machine machine, const AttentionArgs& args);

}  // namespace kvs::cpu
