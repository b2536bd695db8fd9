#include "file/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace kvs {

uint64_t Checksum(std::span<const uint8_t> bytes) {
  return XXH3_64bits(bytes.data(), bytes.size());
}

}  // namespace kvs
