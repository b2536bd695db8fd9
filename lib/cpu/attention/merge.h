// Merges states that the caller holds. See Backend for the contract.
#pragma once

#include "backend/attention_args.h"
#include "cpu/runtime/machine.h"

namespace kvs::cpu {

void MergeStates(Machine machine, const MergeArgs& args);

}  // namespace kvs::cpu
