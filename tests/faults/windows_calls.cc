// The linker sends the library's calls here (--wrap).
#include "faults/windows_calls.h"

#include <malloc.h>
#include <windows.h>

#include <algorithm>
#include <cerrno>

#include "core/os/windows/modules.h"
#include "faults/system_calls.h"
#include "support/process.h"

// LLD would lead __real_ back to the wrapper, since these are imports.
#define REAL(call) kvs::os::Export<decltype(call)>(GetModuleHandleW(L"kernel32.dll"), #call)

namespace kvsift::test {
namespace {

bool marked_for_deletion = false;

bool Refuses(Resource resource) {
  if (!Strikes(resource)) return false;
  SetLastError(errno == ENOSPC   ? ERROR_DISK_FULL
               : errno == ENOMEM ? ERROR_COMMITMENT_LIMIT
                                 : ERROR_IO_DEVICE);
  return true;
}

DWORD Part(DWORD size) { return std::min<DWORD>(size, kMostTransferred); }

}  // namespace

bool on_network_drive = false;

void AwaitEndingThreads() {
  constexpr int64_t kOwnThreads = 2;  // This one, and one with which GoogleTest watches it.
  for (int attempt = 0; attempt < 1000 && ThreadCount() > kOwnThreads; ++attempt) Sleep(1);
}

void* AllocateAligned(size_t size, size_t boundary) { return _aligned_malloc(size, boundary); }
void FreeAligned(void* memory) { _aligned_free(memory); }

extern "C" {

void* __wrap_VirtualAlloc(void* at, SIZE_T size, DWORD kind, DWORD access) {
  return Refuses(Resource::kMemory) ? nullptr : REAL(VirtualAlloc)(at, size, kind, access);
}

BOOL __wrap_ReadFile(HANDLE file, void* to, DWORD size, DWORD* count, OVERLAPPED* at) {
  return !Refuses(Resource::kDisk) && REAL(ReadFile)(file, to, Part(size), count, at);
}

BOOL __wrap_WriteFile(HANDLE file, const void* from, DWORD size, DWORD* count, OVERLAPPED* at) {
  if (on_network_drive && marked_for_deletion) {
    SetLastError(ERROR_ACCESS_DENIED);
    return FALSE;
  }
  return !Refuses(Resource::kDisk) && REAL(WriteFile)(file, from, Part(size), count, at);
}

BOOL __wrap_FlushFileBuffers(HANDLE file) {
  return !Refuses(Resource::kDisk) && REAL(FlushFileBuffers)(file);
}

UINT __wrap_GetDriveTypeW(const wchar_t* root) {
  marked_for_deletion = false;  // It is asked once for each new file.
  return on_network_drive ? DRIVE_REMOTE : REAL(GetDriveTypeW)(root);
}

// Sizing and renaming can fail. Marking a file for deletion needs no room.
BOOL __wrap_SetFileInformationByHandle(HANDLE file, FILE_INFO_BY_HANDLE_CLASS kind, void* value,
                                       DWORD size) {
  if (kind == FileDispositionInfo) marked_for_deletion = *static_cast<BOOLEAN*>(value) != 0;
  return (kind == FileDispositionInfo || !Refuses(Resource::kDisk)) &&
         REAL(SetFileInformationByHandle)(file, kind, value, size);
}

}  // extern "C"
}  // namespace kvsift::test
