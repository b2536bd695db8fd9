// The limits that Linux's control groups, version 1 or 2, put on this process. Each is the tightest
// among its own group and that group's parents, or kInt64Max if there is none.
#pragma once

#include <cstdint>

namespace kvs::os {

// The quota of processor time, rounded up to whole processors.
int64_t CgroupProcessors();

// The bytes beyond which the process is throttled or killed.
int64_t CgroupMemoryBytes();

}  // namespace kvs::os
