// Shared memory as box copies and warpgroup products see it, which shows ordinary stores only after
// a fence. It is read and written 16 bytes at a time, by addresses in the shared window.
#pragma once

#include <cstdint>

namespace kvs::emulator {

// `width` is 16 for no swizzle.
inline uint32_t Swizzled(uint32_t address, uint32_t width) {
  return address ^ (address >> 7 & (width / 16 - 1)) << 4;
}

void FenceAsyncProxy();
void WriteByAsyncProxy(uint32_t address, const void* chunk);
const uint8_t* ReadByAsyncProxy(uint32_t address);

// Between blocks.
void ResetAsyncProxy();

}  // namespace kvs::emulator
