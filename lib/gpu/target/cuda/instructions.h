// NVIDIA's instructions. hip/instructions.h and the emulator define the same names.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "core/numbers.h"

#define KVS_LAYOUT_MMA 1
#define KVS_DEVICE __device__ __forceinline__
#define KVS_UNROLL _Pragma("unroll")
#define KVS_NO_UNROLL _Pragma("unroll 1")
#define KVS_HOPPER_HEADER "gpu/target/cuda/hopper_instructions.h"

namespace kvs::gpu {

inline constexpr int kLanes = 32;
inline constexpr uint32_t kEveryLane = ~0U;

template <class Kernel>
__global__ __launch_bounds__(Kernel::kThreads,
                             Kernel::kOccupancy) void Entry(const __grid_constant__
                                                            typename Kernel::Params params) {
#if __CUDA_ARCH__ >= 900
  // See runtime::Launch. The next kernel may take its place, but it too waits for all of this one.
  asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory");
#endif
  Kernel::Run(params);
}

template <class Kernel>
const void* EntryOf() {
  return reinterpret_cast<const void*>(&Entry<Kernel>);
}

// The mask tells the compiler that dividing the index needs no care for negative numbers.
KVS_DEVICE int ThreadIndex() { return static_cast<int>(threadIdx.x & 1023); }
KVS_DEVICE int BlockX() { return static_cast<int>(blockIdx.x); }
KVS_DEVICE int BlockY() { return static_cast<int>(blockIdx.y); }
KVS_DEVICE int BlockZ() { return static_cast<int>(blockIdx.z); }
KVS_DEVICE int GridX() { return static_cast<int>(gridDim.x); }
KVS_DEVICE int GridY() { return static_cast<int>(gridDim.y); }
KVS_DEVICE int GridZ() { return static_cast<int>(gridDim.z); }

// Aligned to 128 bytes.
KVS_DEVICE uint8_t* SharedBytes() {
  extern __shared__ __align__(128) uint8_t shared_bytes[];
  return shared_bytes;
}

// Every thread of the block, or lane of the warp, must make these calls and the next three. Only
// these two order shared memory.
KVS_DEVICE void SyncBlock() { __syncthreads(); }
KVS_DEVICE void SyncWarp() { __syncwarp(); }

KVS_DEVICE uint32_t ShuffleWord(uint32_t word, int lane) {
  return __shfl_sync(kEveryLane, word, lane);
}
KVS_DEVICE uint32_t ShuffleWordXor(uint32_t word, int mask) {
  return __shfl_xor_sync(kEveryLane, word, mask);
}
KVS_DEVICE uint64_t Ballot(bool vote) { return __ballot_sync(kEveryLane, vote); }

// In shared or global memory. Each returns the old value.
KVS_DEVICE uint32_t AtomicAdd(uint32_t* to, uint32_t value) { return atomicAdd(to, value); }
KVS_DEVICE uint32_t AtomicOr(uint32_t* to, uint32_t value) { return atomicOr(to, value); }
KVS_DEVICE uint32_t AtomicMin(uint32_t* to, uint32_t value) { return atomicMin(to, value); }

// The same address. Where the compiler cannot see its origin, this gets it global loads.
KVS_DEVICE const uint8_t* InGlobalMemory(const uint8_t* address) {
  __builtin_assume(__isGlobal(address));
  return address;
}

// Only AMD needs it.
KVS_DEVICE void AwaitFlatLoads() {}

KVS_DEVICE int CountBits(uint64_t bits) { return __popcll(bits); }

// Within 2 units in the last place. A subnormal result may be 0.
KVS_DEVICE float FastExp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Clamps to [0, 1], and NaN to 0.
KVS_DEVICE float Saturated(float x) { return __saturatef(x); }

KVS_DEVICE float WidenF16(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// These round to nearest, ties to even, and overflow to infinity.
KVS_DEVICE uint32_t PackF16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}
KVS_DEVICE uint32_t PackBf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// a * b + c on pairs of f16, rounded once.
KVS_DEVICE uint32_t MultiplyAddF16Pairs(uint32_t a, uint32_t b, uint32_t c) {
  asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}

// Byte i of the result is byte (selector >> 4 i) & 7 of high:low.
KVS_DEVICE uint32_t PermuteBytes(uint32_t low, uint32_t high, uint32_t selector) {
  return __byte_perm(low, high, selector);
}

// `sum` plus the products of four pairs of signed bytes.
KVS_DEVICE int DotBytes(uint32_t a, uint32_t b, int sum) {
  return __dp4a(static_cast<int>(a), static_cast<int>(b), sum);
}

KVS_DEVICE uint32_t SharedAddress(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

KVS_DEVICE uint8_t* AtSharedAddress(uint32_t address) {
  return static_cast<uint8_t*>(__cvta_shared_to_generic(address));
}

// Starts copying 16 aligned bytes, or zeros if not `valid`, in which case `global` is not read.
KVS_DEVICE void CopyChunkAsync(void* shared, const void* global, bool valid = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(SharedAddress(shared)),
               "l"(global), "r"(valid ? 16 : 0)
               : "memory");
}
KVS_DEVICE void CommitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits for all but the newest kPending of this thread's committed groups.
template <int kPending>
KVS_DEVICE void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Asks the second-level cache for the bytes around an address, and does not wait.
inline constexpr int kPrefetchBytes = 64;
KVS_DEVICE void Prefetch(const void* global) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// ldmatrix.m8n8.x4.b16
template <bool kTransposed>
KVS_DEVICE void LoadMatrices(uint32_t (&to)[4], const void* shared) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(SharedAddress(shared))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(SharedAddress(shared))
                 : "memory");
  }
}

#define KVS_MMA(types)                                               \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." types        \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, " \
               "{%0, %1, %2, %3};"                                   \
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])      \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

// mma.m16n8k16 on f16 or bf16: d[4] += a[4] * b[2].
template <Type kType>
KVS_DEVICE void Mma(float* d, const uint32_t* a, const uint32_t* b) {
  if constexpr (kType == Type::kF16) {
    KVS_MMA("f16.f16");
  } else {
    KVS_MMA("bf16.bf16");
  }
}

#undef KVS_MMA

}  // namespace kvs::gpu
