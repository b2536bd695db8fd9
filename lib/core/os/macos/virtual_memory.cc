#include "core/os/virtual_memory.h"

#include <sys/mman.h>

#include "core/os/posix/system.h"

namespace kvs::os {

// Apple silicon has no huge pages.
void VirtualMemory::AllowHugePages(int64_t /*offset*/, int64_t /*bytes*/, bool /*allowed*/) {}

// Maps fresh pages over them. After MADV_DONTNEED or MADV_FREE they would stay in the process's
// footprint, and MADV_FREE_REUSABLE needs another call before they are used again.
void DiscardPages(uint8_t* pages, int64_t bytes) {
  const void* const fresh =
      mmap(pages, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
  if (fresh != pages) madvise(pages, bytes, MADV_FREE);
}

}  // namespace kvs::os
