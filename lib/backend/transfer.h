// The arguments of copies between pages and the host.
#pragma once

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "core/status.h"

namespace kvs {

// Equal blocks of device memory, which lie one after another on the host.
struct DeviceBlocks {
  std::span<uint8_t* const> addresses;
  int64_t block_bytes = 0;
};

// The blocks are filled in chunks of `chunk_blocks`; the last may be shorter. `fill` writes a chunk
// to the host memory that it is given, and may run on several threads at once. If it fails, the
// blocks hold anything, and the call returns the error of the earliest chunk.
struct FillArgs {
  DeviceBlocks blocks;
  int64_t chunk_blocks;
  absl::FunctionRef<Status(int64_t chunk, std::span<uint8_t> host)> fill;
};

}  // namespace kvs
