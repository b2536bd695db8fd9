// The one home of GCC's and Clang's extensions, outside code that only a GPU runs, and what the
// host and GPU kernels share. Another compiler needs its own versions of these macros.
#pragma once

#include <type_traits>

#if !defined(__GNUC__) && !defined(__clang__)
#error "kvsift is built with GCC or Clang (on Windows, Clang). Its users may have any compiler."
#endif

#define KVS_ALWAYS_INLINE [[gnu::always_inline]]
#define KVS_VISIBLE [[gnu::visibility("default")]]
#define KVS_WEAK [[gnu::weak]]
#define KVS_PRINTF_LIKE(format_at, first_at) [[gnu::format(printf, format_at, first_at)]]

#define KVS_PRAGMA(text) _Pragma(#text)
// Unrolls the next loop at most this many times.
#define KVS_UNROLL_BY(count) KVS_PRAGMA(GCC unroll count)

// These store the result, and are true if it overflowed.
#define KVS_ADD_OVERFLOWS(a, b, sum) __builtin_add_overflow(a, b, sum)
#define KVS_MUL_OVERFLOWS(a, b, product) __builtin_mul_overflow(a, b, product)

// memcpy, for a GPU too, from a multiple of `bytes`.
#define KVS_COPY_ALIGNED(to, from, bytes) \
  __builtin_memcpy(to, __builtin_assume_aligned(from, bytes), bytes)

// NOLINTBEGIN(bugprone-macro-parentheses): an instruction's text is joined to its operands'.

// Each of these holds a variable in a register here, and hides its value from the optimiser.
#define KVS_PIN_INTEGER(variable) asm("" : "+r"(variable))
#define KVS_X86_PIN_VECTOR(variable) asm("" : "+v"(variable))
#define KVS_X86_PIN_VECTOR_IN_ORDER(variable) asm volatile("" : "+v"(variable))

// One instruction that adds the products of vectors `a` and `b` to `sum`. Arm's are assembly in
// code compiled for Armv8.0, since a -march flag would let later instructions into shared inline
// code.
#define KVS_X86_ACCUMULATE(name, sum, a, b) asm(name " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b))

// Armv8.6 has them all, but Xcode 15's assembler heeds it only beside an extension it knows.
#define KVS_ARM_ACCUMULATE(name, lanes, sum, a, b) \
  asm(".arch armv8.6-a+crc\n\t" name " %0.4s, %1." lanes ", %2." lanes : "+w"(sum) : "w"(a), "w"(b))

// The bytes of `yes` where those of `top` are negative, and otherwise those of `no`.
#define KVS_X86_BLEND_BYTES(chosen, no, yes, top) \
  asm("vpblendvb %3, %2, %1, %0" : "=x"(chosen) : "x"(no), "x"(yes), "x"(top))

#define KVS_X86_SUPPORTS(feature) __builtin_cpu_supports(feature)

// In assembly, because GCC deletes loops and functions that only call its built-in.
#if defined(__x86_64__) && defined(__clang__)  // It lacks the "p" constraint.
#define KVS_PREFETCH(x86, arm, address) asm volatile(x86 " (%0)" : : "r"(address))
#elif defined(__x86_64__)
#define KVS_PREFETCH(x86, arm, address) asm volatile(x86 " %a0" : : "p"(address))
#else
#define KVS_PREFETCH(x86, arm, address) asm volatile("prfm " arm ", [%0]" : : "r"(address))
#endif
#define KVS_PREFETCH_TO_L1(address) KVS_PREFETCH("prefetcht0", "pldl1keep", address)
#define KVS_PREFETCH_TO_L2(address) KVS_PREFETCH("prefetcht1", "pldl2keep", address)

// NOLINTEND(bugprone-macro-parentheses)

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
