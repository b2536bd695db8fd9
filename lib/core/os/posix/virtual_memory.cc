#include "core/os/virtual_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/arithmetic.h"
#include "core/os/posix/system.h"

namespace kvs::os {
namespace {

int64_t SystemPageBytes() { return sysconf(_SC_PAGESIZE); }

// Null if the system refuses.
uint8_t* MapClosed(void* at, int64_t bytes, int flags) {
  void* mapping =
      mmap(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr)
  return static_cast<uint8_t*>(mapping);
}

Status MemoryRefused(const char* action, int64_t bytes) {
  return Exhausted("cannot %s for %d more bytes: %s", action, bytes,
                   std::generic_category().message(errno));
}

}  // namespace

StatusOr<std::unique_ptr<VirtualMemory>> VirtualMemory::Reserve(int64_t bytes) {
  std::unique_ptr<VirtualMemory> memory(new VirtualMemory);
  bytes = RoundUp(bytes, SystemPageBytes());
  const int64_t padding = bytes < kHugePageBytes ? 0 : kHugePageBytes;
  uint8_t* mapping = MapClosed(nullptr, bytes + padding, 0);
  if (mapping == nullptr) return MemoryRefused("reserve addresses", bytes);
  memory->data_ = mapping;
  memory->bytes_ = bytes;
  if (padding > 0) {
    const auto before = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(mapping) % padding);
    memory->data_ += before;
    if (before > 0) munmap(mapping, before);
    munmap(memory->data_ + bytes, padding - before);
  }
  memory->AllowHugePages(0, bytes, false);
  return memory;
}

VirtualMemory::~VirtualMemory() {
  if (data_ != nullptr) munmap(data_, bytes_);
}

Status VirtualMemory::Open(int64_t offset, int64_t bytes) {
  if (mprotect(data_ + offset, bytes, PROT_READ | PROT_WRITE) == 0) return OkStatus();
  return MemoryRefused("commit memory", bytes);
}

// Map over the range: mprotect alone would leave it charged to the process.
bool VirtualMemory::Close(int64_t offset, int64_t bytes) {
  if (MapClosed(data_ + offset, bytes, MAP_FIXED) == nullptr) return false;
  AllowHugePages(offset, bytes, false);
  return true;
}

void VirtualMemory::Discard(int64_t offset, int64_t bytes) {
  const int64_t begin = RoundUp(offset, SystemPageBytes());
  const int64_t end = RoundDown(offset + bytes, SystemPageBytes());
  if (end > begin) DiscardPages(data_ + begin, end - begin);
}

}  // namespace kvs::os
