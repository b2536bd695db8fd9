// The OpenMP runtime that the host has loaded. kvsift links none.
#pragma once

namespace kvs::os {

// GOMP_parallel, or an adapter for a runtime that lacks it. Each thread of the caller's team runs
// `body(data)`.
using OpenMpParallel = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

// That of the library or program which holds `code`; null if it has none.
OpenMpParallel OpenMpOf(const void* code);

// Whether this process is a child of fork() that has not called exec(). There, GCC's runtime waits
// for ever for the threads of any team that the parent had.
bool IsForkedChild();

}  // namespace kvs::os
