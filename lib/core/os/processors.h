// Which processors this process may use, even if the calling thread is pinned to fewer.
#pragma once

#include <bitset>

namespace kvs::os {

using ProcessorSet = std::bitset<1024>;

// The affinities of the calling thread and the main thread, plus all of OpenMP's places if it has
// pinned either. Empty where the system cannot tell.
ProcessorSet ProcessAffinity();

// The size of that set, within the quota of the cgroup or job. If OpenMP has pinned the caller, it
// is also at most OMP_NUM_THREADS. A Mac's efficiency cores do not count.
int UsableProcessors();

// A new thread inherits its starter's affinity. This adds `more` to the calling thread's, unless it
// has `threads` processors already, as when it is bound to one NUMA node.
void WidenAffinity(const ProcessorSet& more, int threads) noexcept;

// The optional instructions of a 64-bit Arm processor. Defined only on one.
struct ArmFeatures {
  bool dot;
  bool i8mm;
  bool bf16;
};
ArmFeatures FindArmFeatures();

}  // namespace kvs::os
