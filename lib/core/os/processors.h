// Which processors this process may use, even if the calling thread is pinned to fewer.
#pragma once

#include <bitset>

namespace kvs::os {

using ProcessorSet = std::bitset<1024>;

// Those of the calling thread and of the main thread; and if OpenMP has pinned one of these two,
// all of OpenMP's places. Empty where the system cannot tell.
ProcessorSet ProcessAffinity();

// Their number, within the cgroup's quota. If OpenMP has pinned the caller, OMP_NUM_THREADS says
// how many of its places are meant for this process.
int UsableProcessors();

// A new thread inherits its starter's affinity. This adds `more` to the calling thread's, unless it
// has `threads` processors already, as when it is bound to one NUMA node.
void WidenAffinity(const ProcessorSet& more, int threads) noexcept;

}  // namespace kvs::os
