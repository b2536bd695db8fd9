// What the system reports about this process.
#ifndef KVSIFT_TESTS_SUPPORT_PROCESS_H_
#define KVSIFT_TESTS_SUPPORT_PROCESS_H_

#include <cstdint>

namespace kvsift::test {

int64_t ResidentBytes();
int64_t AddressBytes();
// Private writable memory, touched or not: what `ulimit -d` and strict overcommit count.
int64_t DataBytes();
// In the ranges that have asked for huge pages, whose holes the system may fill in.
int64_t HugePageEligibleBytes();
int64_t ThreadCount();
// Processor time used so far by all threads but the calling one.
double OtherThreadsCpuSeconds();

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_PROCESS_H_
