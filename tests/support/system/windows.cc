#include <windows.h>
// After windows.h, which they need.
#include <psapi.h>
#include <tlhelp32.h>

#include <bit>
#include <stdexcept>

#include "core/os/paths.h"
#include "support/process.h"
#include "support/system.h"

namespace kvsift::test {
namespace {

// Tells MapZeros's addresses from all others that are reserved.
constexpr DWORD kZerosMark = PAGE_READONLY;

// Windows does not overcommit, so a page is committed when it is first touched.
LONG CommitTouched(EXCEPTION_POINTERS* fault) {
  const EXCEPTION_RECORD& record = *fault->ExceptionRecord;
  auto* address = reinterpret_cast<void*>(record.ExceptionInformation[1]);
  MEMORY_BASIC_INFORMATION range{};
  const bool mended =
      record.ExceptionCode == EXCEPTION_ACCESS_VIOLATION &&
      VirtualQuery(address, &range, sizeof(range)) != 0 && range.AllocationProtect == kZerosMark &&
      (range.State == MEM_RESERVE ? VirtualAlloc(address, 1, MEM_COMMIT, PAGE_READWRITE) != nullptr
                                  : range.Protect == PAGE_READWRITE);  // Another thread came first.
  return mended ? EXCEPTION_CONTINUE_EXECUTION : EXCEPTION_CONTINUE_SEARCH;
}

int64_t BytesInStates(DWORD states) {
  int64_t total = 0;
  MEMORY_BASIC_INFORMATION range{};
  for (const char* at = nullptr; VirtualQuery(at, &range, sizeof(range)) != 0;
       at = static_cast<const char*>(range.BaseAddress) + range.RegionSize) {
    if ((range.State & states) != 0) total += static_cast<int64_t>(range.RegionSize);
  }
  return total;
}

double CpuSeconds(decltype(GetThreadTimes) times, HANDLE of) {
  FILETIME unused, kernel, user;
  times(of, &unused, &unused, &kernel, &user);
  return 1e-7 * static_cast<double>(std::bit_cast<int64_t>(kernel) + std::bit_cast<int64_t>(user));
}

}  // namespace

void SetVariable(const std::string& name, const std::string& value) {
  _wputenv_s(kvs::os::PathOf(name).c_str(), kvs::os::PathOf(value).c_str());
}

void* MapZeros(size_t bytes) {
  static const void* const handler = AddVectoredExceptionHandler(1, CommitTouched);
  void* zeros = VirtualAlloc(nullptr, bytes, MEM_RESERVE, kZerosMark);
  if (handler == nullptr || zeros == nullptr)
    throw std::runtime_error("the addresses cannot be reserved");
  return zeros;
}

void Unmap(void* zeros, size_t) { VirtualFree(zeros, 0, MEM_RELEASE); }

void SetAccessible(void* pages, size_t bytes, bool accessible) {
  DWORD before = 0;
  if (VirtualAlloc(pages, bytes, MEM_COMMIT, PAGE_READWRITE) == nullptr ||
      !VirtualProtect(pages, bytes, accessible ? PAGE_READWRITE : PAGE_NOACCESS, &before)) {
    throw std::runtime_error("the addresses cannot be protected");
  }
}

int64_t ResidentBytes() {
  PROCESS_MEMORY_COUNTERS counters{};
  K32GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof(counters));
  return static_cast<int64_t>(counters.WorkingSetSize);
}

int64_t AddressBytes() { return BytesInStates(MEM_RESERVE | MEM_COMMIT); }

int64_t DataBytes() { return BytesInStates(MEM_COMMIT); }

// Windows has no transparent huge pages.
int64_t HugePageEligibleBytes() { return 0; }

int64_t ThreadCount() {
  const HANDLE threads = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
  THREADENTRY32 thread{};
  thread.dwSize = sizeof(thread);
  int64_t count = 0;
  for (BOOL more = Thread32First(threads, &thread); more; more = Thread32Next(threads, &thread))
    count += thread.th32OwnerProcessID == GetCurrentProcessId() ? 1 : 0;
  CloseHandle(threads);
  return count;
}

double OtherThreadsCpuSeconds() {
  return CpuSeconds(GetProcessTimes, GetCurrentProcess()) -
         CpuSeconds(GetThreadTimes, GetCurrentThread());
}

}  // namespace kvsift::test
