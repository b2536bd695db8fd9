// Marks code that both the host and GPU kernels call. A constexpr function needs no mark.
#pragma once

#if defined(__CUDACC__) || defined(__HIP__)
#define KVS_PORTABLE __attribute__((host, device))
#else
#define KVS_PORTABLE
#endif
