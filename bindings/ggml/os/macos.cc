#include <sys/mman.h>

#include <cstring>

#include "os.h"

namespace kvs_ggml::os {

uint8_t* Extend(uint8_t*, size_t, size_t) { return nullptr; }

// Here madvise() neither frees pages at once nor zeroes them, so new ones are mapped over them.
void Discard(uint8_t* data, size_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  if (mmap(data, bytes, PROT_READ | PROT_WRITE, flags, -1, 0) != data) std::memset(data, 0, bytes);
}

void AvoidHugePages(uint8_t*, size_t) {}

}  // namespace kvs_ggml::os
