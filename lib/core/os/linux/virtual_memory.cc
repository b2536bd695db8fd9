#include "core/os/virtual_memory.h"

#include <sys/mman.h>

#include "core/os/posix/system.h"

namespace kvs::os {

void VirtualMemory::AllowHugePages(int64_t offset, int64_t bytes, bool allowed) {
  madvise(data_ + offset, bytes, allowed ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void DiscardPages(uint8_t* pages, int64_t bytes) {
  // This splits a huge page that the range covers in part. Unsplit, the whole of it would stay
  // charged to the process's cgroup until the system ran short of memory.
  madvise(pages, bytes, MADV_FREE);
  madvise(pages, bytes, MADV_DONTNEED);
}

}  // namespace kvs::os
