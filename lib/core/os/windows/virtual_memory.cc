#include "core/os/virtual_memory.h"

#include <windows.h>

#include "core/arithmetic.h"
#include "core/os/windows/text.h"

namespace kvs::os {
namespace {

constexpr int64_t kSystemPageBytes = 4096;

Status MemoryRefused(const char* action, int64_t bytes) {
  return Exhausted("cannot %s for %d more bytes: %s", action, bytes, ErrorText(GetLastError()));
}

}  // namespace

StatusOr<std::unique_ptr<VirtualMemory>> VirtualMemory::Reserve(int64_t bytes) {
  std::unique_ptr<VirtualMemory> memory(new VirtualMemory);
  memory->bytes_ = bytes;
  memory->data_ = static_cast<uint8_t*>(VirtualAlloc(nullptr, bytes, MEM_RESERVE, PAGE_NOACCESS));
  if (memory->data_ == nullptr) return MemoryRefused("reserve addresses", bytes);
  return memory;
}

VirtualMemory::~VirtualMemory() {
  if (data_ != nullptr) VirtualFree(data_, 0, MEM_RELEASE);
}

Status VirtualMemory::Open(int64_t offset, int64_t bytes) {
  if (VirtualAlloc(data_ + offset, bytes, MEM_COMMIT, PAGE_READWRITE) != nullptr) return OkStatus();
  return MemoryRefused("commit memory", bytes);
}

bool VirtualMemory::Close(int64_t offset, int64_t bytes) {
  return VirtualFree(data_ + offset, bytes, MEM_DECOMMIT) != 0;
}

// Windows's large pages need a privilege, and cannot be committed or given back in parts.
void VirtualMemory::AllowHugePages(int64_t, int64_t, bool) {}

void VirtualMemory::Discard(int64_t offset, int64_t bytes) {
  const int64_t begin = RoundUp(offset, kSystemPageBytes);
  const int64_t end = RoundDown(offset + bytes, kSystemPageBytes);
  if (end <= begin) return;
  VirtualAlloc(data_ + begin, end - begin, MEM_RESET, PAGE_READWRITE);
  // Unlocking pages that are not locked takes them out of the working set at once.
  VirtualUnlock(data_ + begin, end - begin);
}

}  // namespace kvs::os
