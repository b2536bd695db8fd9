// Between injection.cc and each system's replacements of its calls.
#ifndef KVSIFT_TESTS_FAULTS_SYSTEM_CALLS_H_
#define KVSIFT_TESTS_FAULTS_SYSTEM_CALLS_H_

#include <cstddef>

#include "faults/injection.h"

namespace kvsift::test {

// A read or a write moves only this much of a larger request, as it may.
inline constexpr size_t kMostTransferred = 5000;

// Counts a use. If it is to fail, this sets errno.
bool Strikes(Resource resource);

// Returns once the threads of destroyed contexts have freed their own memory.
void AwaitEndingThreads();

// Null if there is no memory.
void* AllocateAligned(size_t size, size_t boundary);
void FreeAligned(void* memory);

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_FAULTS_SYSTEM_CALLS_H_
