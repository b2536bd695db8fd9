// The linker sends the library's calls here (--wrap).
#include <malloc.h>
#include <windows.h>

#include <algorithm>
#include <cerrno>

#include "faults/system_calls.h"

namespace kvsift::test {
namespace {

bool Refuses(Resource resource) {
  if (!Strikes(resource)) return false;
  SetLastError(errno == ENOSPC   ? ERROR_DISK_FULL
               : errno == ENOMEM ? ERROR_COMMITMENT_LIMIT
                                 : ERROR_IO_DEVICE);
  return true;
}

DWORD Part(DWORD size) { return std::min<DWORD>(size, kMostTransferred); }

}  // namespace

void* AllocateAligned(size_t size, size_t boundary) { return _aligned_malloc(size, boundary); }
void FreeAligned(void* memory) { _aligned_free(memory); }

extern "C" {

decltype(VirtualAlloc) __real_VirtualAlloc;
void* __wrap_VirtualAlloc(void* at, SIZE_T size, DWORD kind, DWORD access) {
  return Refuses(Resource::kMemory) ? nullptr : __real_VirtualAlloc(at, size, kind, access);
}

decltype(ReadFile) __real_ReadFile;
BOOL __wrap_ReadFile(HANDLE file, void* to, DWORD size, DWORD* count, OVERLAPPED* at) {
  return !Refuses(Resource::kDisk) && __real_ReadFile(file, to, Part(size), count, at);
}

decltype(WriteFile) __real_WriteFile;
BOOL __wrap_WriteFile(HANDLE file, const void* from, DWORD size, DWORD* count, OVERLAPPED* at) {
  return !Refuses(Resource::kDisk) && __real_WriteFile(file, from, Part(size), count, at);
}

decltype(FlushFileBuffers) __real_FlushFileBuffers;
BOOL __wrap_FlushFileBuffers(HANDLE file) {
  return !Refuses(Resource::kDisk) && __real_FlushFileBuffers(file);
}

// Sizing and renaming can fail. Marking a file for deletion needs no room.
decltype(SetFileInformationByHandle) __real_SetFileInformationByHandle;
BOOL __wrap_SetFileInformationByHandle(HANDLE file, FILE_INFO_BY_HANDLE_CLASS kind, void* value,
                                       DWORD size) {
  return (kind == FileDispositionInfo || !Refuses(Resource::kDisk)) &&
         __real_SetFileInformationByHandle(file, kind, value, size);
}

}  // extern "C"
}  // namespace kvsift::test
