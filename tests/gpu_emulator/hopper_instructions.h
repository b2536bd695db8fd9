// The emulator's instructions of sm_90a, under the names and rules of
// gpu/target/cuda/hopper_instructions.h.
#pragma once

#include "gpu_emulator/instructions.h"
#include "gpu_emulator/named_barriers.h"
#include "gpu_emulator/phases.h"
#include "gpu_emulator/warpgroups.h"

namespace kvs::gpu {

template <int kCount>
void GiveUpRegisters() {
  emulator::SetRegisters(kCount, false);
}
template <int kCount>
void TakeRegisters() {
  emulator::SetRegisters(kCount, true);
}

inline void SyncNamed(int barrier, int threads, emulator::Site site = emulator::Site::Here()) {
  emulator::ReachNamedBarrier(barrier, threads, true, site);
}
inline void ArriveNamed(int barrier, int threads, emulator::Site site = emulator::Site::Here()) {
  emulator::ReachNamedBarrier(barrier, threads, false, site);
}

using emulator::ArriveExpecting;
using emulator::AwaitPhase;
using emulator::FenceAsyncProxy;
using emulator::InitPhases;

inline void Arrive(uint64_t* barrier) { ArriveExpecting(barrier, 0); }

inline void CopyBoxAsync(void* shared, const TensorMap& map, int x, int y, int z, int w,
                         uint64_t* barrier) {
  emulator::StartBoxCopy(shared, map, {x, y, z, w}, barrier);
}

using emulator::CommitProducts;
using emulator::FenceProducts;

template <int kPending>
void AwaitProducts(emulator::Site site = emulator::Site::Here()) {
  emulator::AwaitProductGroups(kPending, site);
}

template <class T>
void Pin(T& /*value*/) {}

template <Type kType, int kColumns>
void StartSharedProduct(float* d, uint64_t a, uint64_t b, bool add) {
  emulator::StartProduct({kType, kColumns, add, a, b}, d, nullptr);
}

template <Type kType, int kColumns>
void StartRegisterProduct(float* d, const uint32_t* a, uint64_t b) {
  emulator::StartProduct({kType, kColumns, true, 0, b}, d, a);
}

}  // namespace kvs::gpu
