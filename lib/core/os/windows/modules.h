// The DLLs and the program that make up this process.
#pragma once

#include <windows.h>

namespace kvs::os {

// Null if none holds that address.
inline HMODULE ModuleHolding(const void* address,
                             DWORD flags = GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT) {
  HMODULE holder = nullptr;
  GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | flags,
                     static_cast<const wchar_t*>(address), &holder);
  return holder;
}

// Null if `library` has no such export.
template <class Function>
Function* Export(HMODULE library, const char* name) {
  return reinterpret_cast<Function*>(reinterpret_cast<void*>(GetProcAddress(library, name)));
}

}  // namespace kvs::os
