// AMD's instructions, under the names and rules of cuda/instructions.h.
#pragma once

#include <hip/hip_runtime.h>

#include <bit>
#include <cstdint>

#include "core/numbers.h"

#if defined(__GFX11__)
#define KVS_LAYOUT_WMMA 1
#else
#define KVS_LAYOUT_MFMA 1
#endif
#define KVS_DEVICE __device__ __forceinline__
#define KVS_UNROLL _Pragma("unroll")
#define KVS_NO_UNROLL _Pragma("unroll 1")

namespace kvs::gpu {

#if KVS_LAYOUT_WMMA
inline constexpr int kLanes = 32;
#else
inline constexpr int kLanes = 64;
#endif

template <class T, int kCount>
using VectorOf = T __attribute__((ext_vector_type(kCount)));

// The arguments are read where they lie. Indexing the parameter would copy it to scratch memory.
template <class Kernel>
__global__ __attribute__((amdgpu_flat_work_group_size(Kernel::kThreads, Kernel::kThreads),
                          amdgpu_waves_per_eu(Kernel::kOccupancy))) void
Entry(const typename Kernel::Params /*params*/) {
  Kernel::Run(*(const typename Kernel::Params*)__builtin_amdgcn_kernarg_segment_ptr());
}

template <class Kernel>
const void* EntryOf() {
  return reinterpret_cast<const void*>(&Entry<Kernel>);
}

KVS_DEVICE int ThreadIndex() { return static_cast<int>(threadIdx.x); }
KVS_DEVICE int BlockX() { return static_cast<int>(blockIdx.x); }
KVS_DEVICE int BlockY() { return static_cast<int>(blockIdx.y); }
KVS_DEVICE int BlockZ() { return static_cast<int>(blockIdx.z); }
KVS_DEVICE int GridX() { return static_cast<int>(gridDim.x); }
KVS_DEVICE int GridY() { return static_cast<int>(gridDim.y); }
KVS_DEVICE int GridZ() { return static_cast<int>(gridDim.z); }

KVS_DEVICE uint8_t* SharedBytes() {
  extern __shared__ __attribute__((aligned(128))) uint8_t shared_bytes[];
  return shared_bytes;
}

// The barrier and the ballot of HIP 5's headers do not suit later device libraries and 32 lanes.
KVS_DEVICE void SyncBlock() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
KVS_DEVICE void SyncWarp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

KVS_DEVICE uint32_t ShuffleWord(uint32_t word, int lane) {
  return __builtin_amdgcn_ds_bpermute(4 * lane, static_cast<int>(word));
}
KVS_DEVICE uint32_t ShuffleWordXor(uint32_t word, int mask) {
  return ShuffleWord(word, (ThreadIndex() % kLanes) ^ mask);
}
KVS_DEVICE uint64_t Ballot(bool vote) {
#if KVS_LAYOUT_WMMA
  return __builtin_amdgcn_ballot_w32(vote);
#else
  return __builtin_amdgcn_ballot_w64(vote);
#endif
}

KVS_DEVICE uint32_t AtomicAdd(uint32_t* to, uint32_t value) { return atomicAdd(to, value); }
KVS_DEVICE uint32_t AtomicOr(uint32_t* to, uint32_t value) { return atomicOr(to, value); }
KVS_DEVICE uint32_t AtomicMin(uint32_t* to, uint32_t value) { return atomicMin(to, value); }

// A wait for shared memory also waits for every flat load, but not for a global one.
KVS_DEVICE const uint8_t* InGlobalMemory(const uint8_t* address) {
  using Global = const __attribute__((address_space(1))) uint8_t*;
  return (const uint8_t*)(Global) reinterpret_cast<uintptr_t>(address);
}

// Flat loads may land in any order, so while the compiler thinks that one is in flight, each of its
// waits is for every load. This waits for them all.
KVS_DEVICE void AwaitFlatLoads() { __builtin_amdgcn_s_waitcnt(0); }

KVS_DEVICE int CountBits(uint64_t bits) { return __builtin_popcountll(bits); }

KVS_DEVICE float FastExp2(float x) { return __builtin_amdgcn_exp2f(x); }

KVS_DEVICE float Saturated(float x) { return fminf(fmaxf(x, 0), 1); }

KVS_DEVICE float WidenF16(uint16_t bits) { return std::bit_cast<_Float16>(bits); }

KVS_DEVICE uint32_t PackF16(float low, float high) {
  const VectorOf<_Float16, 2> pair = {static_cast<_Float16>(low), static_cast<_Float16>(high)};
  return std::bit_cast<uint32_t>(pair);
}
KVS_DEVICE uint32_t PackBf16(float low, float high) {
  return ToBf16(low) | uint32_t{ToBf16(high)} << 16;
}

KVS_DEVICE uint32_t MultiplyAddF16Pairs(uint32_t a, uint32_t b, uint32_t c) {
  using Pair = VectorOf<_Float16, 2>;
  return std::bit_cast<uint32_t>(__builtin_elementwise_fma(
      std::bit_cast<Pair>(a), std::bit_cast<Pair>(b), std::bit_cast<Pair>(c)));
}

// The instruction's selector has a byte for each byte.
KVS_DEVICE uint32_t PermuteBytes(uint32_t low, uint32_t high, uint32_t selector) {
  const uint32_t pairs = (selector & 0xFF) | (selector & 0xFF00) << 8;
  return __builtin_amdgcn_perm(high, low, (pairs | pairs << 4) & 0x07070707);
}

KVS_DEVICE int DotBytes(uint32_t a, uint32_t b, int sum) {
#if KVS_LAYOUT_WMMA
  return __builtin_amdgcn_sudot4(true, static_cast<int>(a), true, static_cast<int>(b), sum, false);
#else
  // No sum overflows. The saturating form has a destination of its own, which spares a move.
  return __builtin_amdgcn_sdot4(static_cast<int>(a), static_cast<int>(b), sum, true);
#endif
}

using SharedByte = __attribute__((address_space(3))) uint8_t;

KVS_DEVICE uint32_t SharedAddress(const void* shared) {
  return static_cast<uint32_t>(reinterpret_cast<uintptr_t>((const SharedByte*)shared));
}

KVS_DEVICE uint8_t* AtSharedAddress(uint32_t address) {
  return (uint8_t*)reinterpret_cast<SharedByte*>(uintptr_t{address});
}

// These GPUs have no asynchronous copy of 16 bytes, so it passes through registers at once.
KVS_DEVICE void CopyChunkAsync(void* shared, const void* global, bool valid = true) {
  using Words = VectorOf<uint32_t, 4>;
  *static_cast<Words*>(shared) = valid ? *static_cast<const Words*>(global) : Words(0);
}
KVS_DEVICE void CommitCopies() {}
template <int kPending>
KVS_DEVICE void AwaitCopies() {}

template <class T, int kCount, class From>
KVS_DEVICE VectorOf<T, kCount> VectorAt(const From* from) {
  VectorOf<T, kCount> vector;
  __builtin_memcpy(&vector, from, sizeof(vector));
  return vector;
}

#if KVS_LAYOUT_WMMA
// 16x16x16 on f16 or bf16: d[8] += a[8] * b[8].
template <Type kType>
KVS_DEVICE void Wmma(float* d, const uint32_t* a, const uint32_t* b) {
  auto sums = VectorAt<float, 8>(d);
  if constexpr (kType == Type::kF16) {
    sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(VectorAt<_Float16, 16>(a),
                                                      VectorAt<_Float16, 16>(b), sums);
  } else {
    sums = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(VectorAt<int16_t, 16>(a),
                                                       VectorAt<int16_t, 16>(b), sums);
  }
  // Operands are large. Loading those of many products ahead would spill.
  asm volatile("" : "+v"(sums)::"memory");
  __builtin_memcpy(d, &sums, sizeof(sums));
}
#else
// 16x16x16 on f16 or bf16: d[4] += a[2] * b[2]. gfx90a takes subnormal operands as 0.
template <Type kType>
KVS_DEVICE void Mfma(float* d, const uint32_t* a, const uint32_t* b) {
  auto sums = VectorAt<float, 4>(d);
  if constexpr (kType == Type::kF16) {
    sums = __builtin_amdgcn_mfma_f32_16x16x16f16(VectorAt<_Float16, 4>(a), VectorAt<_Float16, 4>(b),
                                                 sums, 0, 0, 0);
  } else {
    sums = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(VectorAt<int16_t, 4>(a),
                                                     VectorAt<int16_t, 4>(b), sums, 0, 0, 0);
  }
  __builtin_memcpy(d, &sums, sizeof(sums));
}
#endif

}  // namespace kvs::gpu
