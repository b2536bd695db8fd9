// The instructions of sm_90a alone. The emulator defines the same names.
#pragma once

#include "gpu/runtime/driver.h"
#include "gpu/target/cuda/instructions.h"

namespace kvs::gpu {

// Every thread of a warpgroup makes these calls. Taking waits until others have given enough up.
template <int kCount>
KVS_DEVICE void GiveUpRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
KVS_DEVICE void TakeRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

// Barriers 1 to 15, for whole warps. One opens when `threads` have come by either call.
KVS_DEVICE void SyncNamed(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}
KVS_DEVICE void ArriveNamed(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Shows this thread's stores in shared memory to box copies and to warpgroup products.
KVS_DEVICE void FenceAsyncProxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// An mbarrier's phase ends when all its arrivals have come, and all the bytes that they announced.
KVS_DEVICE void InitPhases(uint64_t* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(SharedAddress(barrier)),
               "r"(arrivals)
               : "memory");
}
KVS_DEVICE void Arrive(uint64_t* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(SharedAddress(barrier)) : "memory");
}
KVS_DEVICE void ArriveExpecting(uint64_t* barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(SharedAddress(barrier)),
      "r"(bytes)
      : "memory");
}

// Waits while the current phase has that parity. Rather than hang the device, it traps after about
// 20 seconds: the timer's high word counts 2^32 ns.
KVS_DEVICE void AwaitPhase(uint64_t* barrier, int parity) {
  asm volatile("{\n"
               ".reg .pred done;\n"
               ".reg .u32 start, passed;\n"
               "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
               "@done bra DONE;\n"
               "mov.u32 start, %%globaltimer_hi;\n"
               "AGAIN:\n"
               "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
               "@done bra DONE;\n"
               "mov.u32 passed, %%globaltimer_hi;\n"
               "sub.u32 passed, passed, start;\n"
               "setp.gt.u32 done, passed, 4;\n"
               "@!done bra AGAIN;\n"
               "trap;\n"
               "DONE:\n"
               "}" ::"r"(SharedAddress(barrier)),
               "r"(parity)
               : "memory");
}

// Starts copying the box whose first element is at those coordinates, to shared memory that is
// aligned to 1,024 bytes. The whole box's bytes count on the barrier.
KVS_DEVICE void CopyBoxAsync(void* shared, const TensorMap& map, int x, int y, int z, int w,
                             uint64_t* barrier) {
  asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(SharedAddress(shared)),
               "l"(&map), "r"(x), "r"(y), "r"(z), "r"(w), "r"(SharedAddress(barrier))
               : "memory");
}

// Every thread of a warpgroup makes the rest of these calls. Products follow a fence, and their
// registers and shared operands are left alone until they have been committed and awaited.
KVS_DEVICE void FenceProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KVS_DEVICE void CommitProducts() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kPending>
KVS_DEVICE void AwaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving the use of a product's register across a fence or a wait.
KVS_DEVICE void Pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
KVS_DEVICE void Pin(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }

#define KVS_NAMES_32                                                       \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define KVS_NAMES_64                                                                              \
  KVS_NAMES_32 ", "                                                                               \
               "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
               "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define KVS_SUMS_4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define KVS_SUMS_16(i) KVS_SUMS_4(i), KVS_SUMS_4((i) + 4), KVS_SUMS_4((i) + 8), KVS_SUMS_4((i) + 12)
#define KVS_SUMS_32 KVS_SUMS_16(0), KVS_SUMS_16(16)
#define KVS_SUMS_64 KVS_SUMS_32, KVS_SUMS_16(32), KVS_SUMS_16(48)

// The first input tells whether to add to the sums.
#define KVS_WGMMA_OF(types, columns, sums, add, operands, ...)                                     \
  asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, " add ", 0;\n"                                \
               "wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." types " {" KVS_NAMES_##sums \
               "}, " operands ";\n}"                                                               \
               : KVS_SUMS_##sums:__VA_ARGS__                                                       \
               : "memory")
#define KVS_WGMMA(...)                      \
  if constexpr (kType == Type::kF16) {      \
    KVS_WGMMA_OF("f16.f16", __VA_ARGS__);   \
  } else {                                  \
    KVS_WGMMA_OF("bf16.bf16", __VA_ARGS__); \
  }

// wgmma.m64nNk16 for 64 or 128 columns: d[kColumns / 2] becomes a * b, or gains it. Both operands
// are descriptors of K-major tiles.
template <Type kType, int kColumns>
KVS_DEVICE void StartSharedProduct(float* d, uint64_t a, uint64_t b, bool add) {
  static_assert(kColumns == 64 || kColumns == 128);
  if constexpr (kColumns == 64) {
    KVS_WGMMA(64, 32, "%32", "%33, %34, add, 1, 1, 0, 0", "r"(add ? 1 : 0), "l"(a), "l"(b))
  } else {
    KVS_WGMMA(128, 64, "%64", "%65, %66, add, 1, 1, 0, 0", "r"(add ? 1 : 0), "l"(a), "l"(b))
  }
}

// Likewise d += a[4] * b, where b is the descriptor of an N-major tile.
template <Type kType, int kColumns>
KVS_DEVICE void StartRegisterProduct(float* d, const uint32_t* a, uint64_t b) {
  static_assert(kColumns == 64 || kColumns == 128);
  if constexpr (kColumns == 64) {
    KVS_WGMMA(64, 32, "%32", "{%33, %34, %35, %36}, %37, add, 1, 1, 1", "r"(1), "r"(a[0]),
              "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
  } else {
    KVS_WGMMA(128, 64, "%64", "{%65, %66, %67, %68}, %69, add, 1, 1, 1", "r"(1), "r"(a[0]),
              "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
  }
}

#undef KVS_WGMMA
#undef KVS_WGMMA_OF
#undef KVS_SUMS_64
#undef KVS_SUMS_32
#undef KVS_SUMS_16
#undef KVS_SUMS_4
#undef KVS_NAMES_64
#undef KVS_NAMES_32

}  // namespace kvs::gpu
