// What the host and GPU kernels share: marks for their common code, and dispatch on a constant.
#pragma once

#include <type_traits>

// A constexpr function needs no mark.
#if defined(__CUDACC__) || defined(__HIP__)
#define KVS_PORTABLE __attribute__((host, device))
#else
#define KVS_PORTABLE
#endif
#define KVS_PORTABLE_INLINE KVS_PORTABLE __attribute__((always_inline)) inline

namespace kvs {

// For a case that validation has ruled out. The host, and so the GPU emulator, stops there.
[[noreturn]] KVS_PORTABLE_INLINE void Unreachable() {
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
  __builtin_unreachable();
#else
  __builtin_trap();
#endif
}

template <auto kValue>
using Constant = std::integral_constant<decltype(kValue), kValue>;

// Returns body(Constant<value>()), for a value that is one of those listed.
template <auto kFirst, auto... kRest, class Body>
KVS_PORTABLE_INLINE auto WithOneOf(decltype(kFirst) value, const Body& body) {
  if constexpr (sizeof...(kRest) > 0) {
    if (value != kFirst) return WithOneOf<kRest...>(value, body);
  }
  if (value != kFirst) Unreachable();
  return body(Constant<kFirst>());
}

}  // namespace kvs
