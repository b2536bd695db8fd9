// The checksum of a file's header and chunks.
#pragma once

#include <cstdint>
#include <span>

namespace kvs {

inline constexpr int64_t kChecksumBytes = sizeof(uint64_t);

// XXH3 in 64 bits, with no seed.
uint64_t Checksum(std::span<const uint8_t> bytes);

}  // namespace kvs
