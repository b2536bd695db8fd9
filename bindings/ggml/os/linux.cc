#include <sys/mman.h>

#include "os.h"

namespace kvs_ggml::os {

uint8_t* Extend(uint8_t* data, size_t bytes, size_t new_bytes) {
  void* const moved = mremap(data, bytes, new_bytes, MREMAP_MAYMOVE);
  if (moved == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr)
  return static_cast<uint8_t*>(moved);
}

void Discard(uint8_t* data, size_t bytes) { madvise(data, bytes, MADV_DONTNEED); }

void AvoidHugePages(uint8_t* data, size_t bytes) { madvise(data, bytes, MADV_NOHUGEPAGE); }

}  // namespace kvs_ggml::os
