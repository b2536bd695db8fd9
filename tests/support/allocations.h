// Counts the calls of `operator new` in this process, the library's included.
#ifndef KVSIFT_TESTS_SUPPORT_ALLOCATIONS_H_
#define KVSIFT_TESTS_SUPPORT_ALLOCATIONS_H_

#include <cstdint>

namespace kvsift::test {

// Always 0 under a sanitizer, which needs its own operator.
int64_t AllocationCount();

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_ALLOCATIONS_H_
