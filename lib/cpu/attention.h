// Runs an attention call: each item makes a partial state, and a block's last item merges them.
#pragma once

#include "cpu/machine.h"

namespace kvs::cpu {

void Attend(Machine machine, const AttentionArgs& args);

}  // namespace kvs::cpu
