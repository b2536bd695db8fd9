// On Windows only GCC's runtime exports GOMP_parallel. LLVM's, Intel's and Microsoft's are adapted.
#include "core/os/openmp.h"

#include <windows.h>

#include <atomic>
#include <cstdint>
#include <type_traits>

#include "core/os/windows/modules.h"

namespace kvs::os {
namespace {

using RegionBody = void(void*);

// The runtimes that were found last. A process has one of each kind, as their makers ask.
std::atomic<HMODULE> llvm_runtime{nullptr};
std::atomic<HMODULE> microsoft_runtime{nullptr};

void LlvmParallel(RegionBody* body, void* data, unsigned threads, unsigned) {
  struct Location {
    int32_t words[4] = {0, 2, 0, 0};  // The second says that the caller uses the __kmpc interface.
    const char* source = ";unknown;unknown;0;0;;";
  };
  using Member = void(int32_t*, int32_t*, RegionBody*, void*);
  static Location here;
  const HMODULE runtime = llvm_runtime;
  const int32_t caller = Export<int32_t(Location*)>(runtime, "__kmpc_global_thread_num")(&here);
  Export<void(Location*, int32_t, unsigned)>(runtime, "__kmpc_push_num_threads")(&here, caller,
                                                                                 threads);
  Export<void(Location*, int32_t, Member*, ...)>(runtime, "__kmpc_fork_call")(
      &here, 2, [](int32_t*, int32_t*, RegionBody* run, void* on) { run(on); }, body, data);
}

void MicrosoftParallel(RegionBody* body, void* data, unsigned threads, unsigned) {
  const HMODULE runtime = microsoft_runtime;
  Export<void(unsigned)>(runtime, "_vcomp_set_num_threads")(threads);
  Export<void(BOOL, int, RegionBody*, ...)>(runtime, "_vcomp_fork")(TRUE, 1, body, data);
}

// Null if `library` is no OpenMP runtime. One that is stays loaded.
OpenMpParallel ParallelOf(HMODULE library) {
  if (library == nullptr) return nullptr;
  OpenMpParallel parallel = nullptr;
  if (GetProcAddress(library, "__kmpc_fork_call") != nullptr) {
    llvm_runtime = library;
    parallel = LlvmParallel;
  } else if (GetProcAddress(library, "_vcomp_fork") != nullptr) {
    microsoft_runtime = library;
    parallel = MicrosoftParallel;
  } else {
    parallel = Export<std::remove_pointer_t<OpenMpParallel>>(library, "GOMP_parallel");
  }
  if (parallel != nullptr) ModuleHolding(library, GET_MODULE_HANDLE_EX_FLAG_PIN);
  return parallel;
}

}  // namespace

// The holder itself, or else the first runtime that it imports.
OpenMpParallel OpenMpOf(const void* code) {
  const HMODULE holder = ModuleHolding(code);
  if (holder == nullptr) return nullptr;
  if (const OpenMpParallel own = ParallelOf(holder)) return own;
  const auto* image = reinterpret_cast<const char*>(holder);
  const auto* headers = reinterpret_cast<const IMAGE_NT_HEADERS*>(
      image + reinterpret_cast<const IMAGE_DOS_HEADER*>(image)->e_lfanew);
  const DWORD table =
      headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress;
  if (table == 0) return nullptr;
  for (const auto* imported = reinterpret_cast<const IMAGE_IMPORT_DESCRIPTOR*>(image + table);
       imported->Name != 0; ++imported) {
    if (const OpenMpParallel found = ParallelOf(GetModuleHandleA(image + imported->Name)))
      return found;
  }
  return nullptr;
}

bool IsForkedChild() { return false; }

}  // namespace kvs::os
