// How a kernel is declared and listed. A kernel is a struct with a static Run(const Params&).
#pragma once

#include <cstdint>

#include "gpu/primitives/listed.h"
#include "gpu/runtime/driver.h"
#include "gpu/runtime/faults.h"

// The instructions of CUDA, of HIP or of the emulator.
#include KVS_TARGET_HEADER

namespace kvs::gpu {

// A kernel may hide the last two. None may depend on kLanes: one host pass serves every AMD target.
template <class KernelParams, int kBlockThreads, uint32_t kKernelVariant = 0>
struct KernelOf {
  using Params = KernelParams;
  static constexpr int kThreads = kBlockThreads;  // A multiple of 64.
  static constexpr uint32_t kVariant = kKernelVariant;

  static constexpr int kSharedBytes = 0;  // A launch may add more.
  // Bounds the registers. CUDA: blocks on a multiprocessor. HIP: waves on an execution unit.
  static constexpr int kOccupancy = 1;
};

// Defining one puts those kernels in the backend library.
template <class... Kernels>
struct KernelList {
  KernelList() { (Add<Kernels>(), ...); }

  template <class Added>
  static void Add() {
    using Params = typename Added::Params;
    static_assert(sizeof(Params) <= kMostParamsBytes && Added::kThreads % 64 == 0);
    static const Kernel kernel{Params::kName,       Added::kVariant, Added::kThreads,
                               Added::kSharedBytes, sizeof(Params),  EntryOf<Added>(),
                               listed_kernels};
    listed_kernels = &kernel;
  }
};

KVS_DEVICE int LaneIndex() { return ThreadIndex() % kLanes; }
KVS_DEVICE int WarpIndex() { return ThreadIndex() / kLanes; }

// The block's shared memory, which holds anything at first.
template <class T>
KVS_DEVICE T* Shared(int byte_offset = 0) {
  return reinterpret_cast<T*>(SharedBytes() + byte_offset);
}

KVS_DEVICE void Report(FaultWord word, Fault fault, int sequence = -1) {
  AtomicOr(&word.record->bits, 1U << static_cast<uint32_t>(fault));
  if (sequence >= 0) AtomicMin(&word.record->sequence, static_cast<uint32_t>(sequence));
}

}  // namespace kvs::gpu
