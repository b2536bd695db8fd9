// The emulator's instructions, under the names and rules of gpu/target/cuda/instructions.h and
// gpu/target/hip/instructions.h. The build defines one of KVS_LAYOUT_MMA, _MFMA and _WMMA.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <utility>

#include "core/numbers.h"
#include "gpu_emulator/machine.h"

#define KVS_DEVICE inline
#define KVS_UNROLL
#define KVS_NO_UNROLL
#define KVS_HOPPER_HEADER "gpu_emulator/hopper_instructions.h"

namespace kvs::gpu {

#if KVS_LAYOUT_MFMA
inline constexpr int kLanes = 64;
#else
inline constexpr int kLanes = 32;
#endif

template <class Kernel>
void Entry(const void* params) {
  Kernel::Run(*static_cast<const typename Kernel::Params*>(params));
}

template <class Kernel>
const void* EntryOf() {
  return reinterpret_cast<const void*>(&Entry<Kernel>);
}

inline int ThreadIndex() { return emulator::position.thread; }
inline int BlockX() { return emulator::position.block[0]; }
inline int BlockY() { return emulator::position.block[1]; }
inline int BlockZ() { return emulator::position.block[2]; }
inline int GridX() { return emulator::position.grid[0]; }
inline int GridY() { return emulator::position.grid[1]; }
inline int GridZ() { return emulator::position.grid[2]; }

inline uint8_t* SharedBytes() { return emulator::position.shared; }

inline void SyncBlock(emulator::Site site = emulator::Site::Here()) { emulator::SyncThreads(site); }
inline void SyncWarp() { emulator::Meet(emulator::kSyncWarp); }

inline uint32_t ShuffleWord(uint32_t word, int lane) {
  return emulator::Meet(emulator::kShuffle, static_cast<uint64_t>(lane) << 32 | word);
}
inline uint32_t ShuffleWordXor(uint32_t word, int mask) {
  return ShuffleWord(word, ThreadIndex() ^ mask);
}
inline uint64_t Ballot(bool vote) { return emulator::Meet(emulator::kBallot, vote ? 1 : 0); }

inline uint32_t AtomicAdd(uint32_t* to, uint32_t value) { return std::exchange(*to, *to + value); }
inline uint32_t AtomicOr(uint32_t* to, uint32_t value) { return std::exchange(*to, *to | value); }
inline uint32_t AtomicMin(uint32_t* to, uint32_t value) {
  return std::exchange(*to, uint32_t{*to < value ? *to : value});
}

inline const uint8_t* InGlobalMemory(const uint8_t* address) { return address; }
inline void AwaitFlatLoads() {}

inline int CountBits(uint64_t bits) { return std::popcount(bits); }

inline float FastExp2(float x) { return emulator::FlushedExp2(x); }
inline float Saturated(float x) { return x > 0 ? (x < 1 ? x : 1) : 0; }
inline float WidenF16(uint16_t bits) { return emulator::WidenHalf(bits); }
inline uint32_t PackF16(float low, float high) { return emulator::PackHalves(low, high); }
inline uint32_t PackBf16(float low, float high) { return emulator::PackBrainFloats(low, high); }
inline uint32_t MultiplyAddF16Pairs(uint32_t a, uint32_t b, uint32_t c) {
  return emulator::MultiplyAddHalves(a, b, c);
}

inline uint32_t PermuteBytes(uint32_t low, uint32_t high, uint32_t selector) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  const auto byte = [=](int i) { return (bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i; };
  return byte(0) | byte(1) | byte(2) | byte(3);
}

inline int DotBytes(uint32_t a, uint32_t b, int sum) {
  const auto product = [=](int shift) {
    return static_cast<int8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
  };
  return sum + product(0) + product(8) + product(16) + product(24);
}

inline uint32_t SharedAddress(const void* shared) { return emulator::AddressInShared(shared); }
inline uint8_t* AtSharedAddress(uint32_t address) {
  return SharedBytes() + (address - SharedAddress(SharedBytes()));
}

inline void CopyChunkAsync(void* shared, const void* global, bool valid = true) {
  emulator::StartChunkCopy(shared, global, valid);
}
inline void CommitCopies() { emulator::CommitChunkCopies(); }
template <int kPending>
void AwaitCopies(emulator::Site site = emulator::Site::Here()) {
  emulator::AwaitChunkCopies(kPending, site);
}

#if KVS_LAYOUT_MMA
inline constexpr int kPrefetchBytes = 64;
// It reads the byte, so that a stray address is found.
inline void Prefetch(const void* global) { *static_cast<const volatile uint8_t*>(global); }

template <bool kTransposed>
inline void LoadMatrices(uint32_t (&to)[4], const void* shared) {
  emulator::Meet(emulator::kLoadMatrices, kTransposed ? 1 : 0, to, shared);
}

template <Type kType>
inline void Mma(float* d, const uint32_t* a, const uint32_t* b) {
  emulator::Meet(emulator::kMma, static_cast<uint64_t>(kType), d, a, b);
}
#elif KVS_LAYOUT_MFMA
template <Type kType>
inline void Mfma(float* d, const uint32_t* a, const uint32_t* b) {
  emulator::Meet(emulator::kMfma, static_cast<uint64_t>(kType), d, a, b);
}
#else
template <Type kType>
inline void Wmma(float* d, const uint32_t* a, const uint32_t* b) {
  emulator::Meet(emulator::kWmma, static_cast<uint64_t>(kType), d, a, b);
}
#endif

}  // namespace kvs::gpu
