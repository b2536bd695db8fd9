// What Linux reports about this process.
#ifndef KVSIFT_TESTS_SUPPORT_PROCESS_H_
#define KVSIFT_TESTS_SUPPORT_PROCESS_H_

#include <cstdint>

namespace kvsift::test {

int64_t ResidentBytes();
int64_t ThreadCount();
// Processor time used so far by all threads but the calling one.
double OtherThreadsCpuSeconds();

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_PROCESS_H_
