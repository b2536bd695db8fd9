#include <windows.h>

#include <cstring>

#include "os.h"

namespace kvs_ggml::os {

// getenv() would give the text in the system's code page, and lose the characters outside it.
std::string Environment(const char* name) {
  constexpr DWORD kLongestValue = 32768;
  const std::wstring wide_name(name, name + std::strlen(name));
  std::wstring wide(kLongestValue, L'\0');
  const DWORD length = GetEnvironmentVariableW(wide_name.c_str(), wide.data(), kLongestValue);
  std::string value(3 * size_t{length}, '\0');
  value.resize(WideCharToMultiByte(CP_UTF8, 0, wide.data(), static_cast<int>(length), value.data(),
                                   static_cast<int>(value.size()), nullptr, nullptr));
  return value;
}

size_t PageBytes() {
  SYSTEM_INFO system;
  GetSystemInfo(&system);
  return system.dwPageSize;
}

uint8_t* Reserve(size_t bytes) {
  return static_cast<uint8_t*>(VirtualAlloc(nullptr, bytes, MEM_RESERVE, PAGE_NOACCESS));
}

uint8_t* Extend(uint8_t*, size_t, size_t) { return nullptr; }

void Unreserve(uint8_t* data, size_t) { VirtualFree(data, 0, MEM_RELEASE); }

bool Commit(uint8_t* data, size_t bytes) {
  return VirtualAlloc(data, bytes, MEM_COMMIT, PAGE_READWRITE) != nullptr;
}

void Decommit(uint8_t* data, size_t bytes) { VirtualFree(data, bytes, MEM_DECOMMIT); }

// Unlocking pages that are not locked takes them out of the working set.
void Discard(uint8_t* data, size_t bytes) {
  VirtualAlloc(data, bytes, MEM_RESET, PAGE_READWRITE);
  VirtualUnlock(data, bytes);
}

// Decommitting would zero them too, but committing them again may fail.
void Zero(uint8_t* data, size_t bytes) { std::memset(data, 0, bytes); }

void AvoidHugePages(uint8_t*, size_t) {}

}  // namespace kvs_ggml::os
