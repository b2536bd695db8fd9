// bar.sync and bar.arrive, for some of a block's warps.
#pragma once

#include "gpu_emulator/machine.h"

namespace kvs::emulator {

void ReachNamedBarrier(int number, int threads, bool wait, Site site);

// Between blocks. Gives the rule that the block broke by ending, or null.
const char* ResetNamedBarriers();

}  // namespace kvs::emulator
