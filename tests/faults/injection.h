// Counts this process's allocations, and makes one of them or of its system calls fail.
#ifndef KVSIFT_TESTS_FAULTS_INJECTION_H_
#define KVSIFT_TESTS_FAULTS_INJECTION_H_

#include <cstdint>

namespace kvsift::test {

enum class Resource : uint8_t {
  kMemory,  // operator new, and mapping or committing memory.
  kDisk     // Reading, writing, sizing, flushing and naming a file.
};

struct Fault {
  Resource resource;
  int error;     // A system call's errno.
  bool lasting;  // Whether every later use fails too.
};

// The use of the resource that follows `spared` more will fail.
void ArmFault(const Fault& fault, int64_t spared);
// Says whether it struck.
bool DisarmFault();

int64_t AllocationsMade();
int64_t LiveAllocations();

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_FAULTS_INJECTION_H_
