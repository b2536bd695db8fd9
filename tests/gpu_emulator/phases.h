// mbarriers, and the copies of boxes that complete on them. A copy spoils its destination when it
// starts, and lands only when some thread waits on its barrier.
#pragma once

#include <array>
#include <cstdint>

#include "gpu/runtime/driver.h"
#include "gpu_emulator/machine.h"

namespace kvs::emulator {

void InitPhases(uint64_t* barrier, int arrivals);
void ArriveExpecting(uint64_t* barrier, int bytes);
void AwaitPhase(uint64_t* barrier, int parity, Site site = Site::Here());
void StartBoxCopy(void* shared, const gpu::TensorMap& map, std::array<int, 4> corner,
                  uint64_t* barrier);

// Between blocks. Gives the rule that the block broke by ending, or null.
const char* ResetPhases();

}  // namespace kvs::emulator
