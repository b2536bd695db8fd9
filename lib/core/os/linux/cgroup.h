// Linux's control groups, version 1 or 2, which also give ContainerMemoryBytes(). A limit is the
// tightest among the process's own group and that group's parents, or kInt64Max if there is none.
#pragma once

#include <cstdint>

namespace kvs::os {

// The quota of processor time, rounded up to whole processors.
int64_t CgroupProcessors();

}  // namespace kvs::os
