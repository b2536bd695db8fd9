#include "core/os/os.h"

#include <windows.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <thread>

#include "core/os/windows/modules.h"
#include "core/os/windows/text.h"

namespace kvs::os {
namespace {

constexpr char kInThisModule = 0;

// By then Windows has killed every other thread, whatever locks they held.
bool ProcessIsEnding() {
  static const auto ending =
      Export<BOOLEAN()>(GetModuleHandleW(L"ntdll.dll"), "RtlDllShutdownInProgress");
  return ending != nullptr && ending() != 0;
}

// A thread can neither start nor end while the loader's lock is held, as it is in a DLL's static
// destructors. So this waits only for the body, and the DLL stays loaded for the rest.
class DetachedThread final : public Thread {
 public:
  explicit DetachedThread(std::function<void()> body) : shared_(std::make_shared<Shared>()) {
    shared_->body = std::move(body);
    ModuleHolding(&kInThisModule, GET_MODULE_HANDLE_EX_FLAG_PIN);
    std::thread([shared = shared_] {
      const std::lock_guard lock(shared->running);
      if (shared->body) shared->body();
    }).detach();
  }

  ~DetachedThread() override {
    const std::lock_guard lock(shared_->running);
    shared_->body = nullptr;
  }

 private:
  struct Shared {
    std::mutex running;
    std::function<void()> body;
  };

  std::shared_ptr<Shared> shared_;
};

}  // namespace

int64_t UsableMemoryBytes() {
  MEMORYSTATUSEX machine{};
  machine.dwLength = sizeof(machine);
  GlobalMemoryStatusEx(&machine);
  uint64_t bytes = machine.ullTotalPhys;
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION job{};
  if (QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &job, sizeof(job),
                                nullptr)) {
    const DWORD limits = job.BasicLimitInformation.LimitFlags;
    if ((limits & JOB_OBJECT_LIMIT_PROCESS_MEMORY) != 0)
      bytes = std::min(bytes, job.ProcessMemoryLimit);
    if ((limits & JOB_OBJECT_LIMIT_JOB_MEMORY) != 0) bytes = std::min(bytes, job.JobMemoryLimit);
  }
  return static_cast<int64_t>(bytes);
}

// Each C runtime in the process has its own copy of the variables, so this asks the system.
std::optional<std::string> Environment(const char* name) {
  const std::wstring value = FilledText([wide = Wide(name)](wchar_t* text, DWORD size) {
    return GetEnvironmentVariableW(wide.c_str(), text, size);
  });
  if (value.empty()) return std::nullopt;
  return Narrow(value);
}

std::string FolderOf(const void* address) {
  const std::wstring path = FilledText([&](wchar_t* text, DWORD size) {
    return GetModuleFileNameW(ModuleHolding(address), text, size);
  });
  return Narrow(path.substr(0, path.rfind(L'\\')));
}

std::string LibraryFileName(const std::string& name) { return name + ".dll"; }

StatusOr<void*> LoadSymbol(const std::string& path, const char* name) {
  const auto failure = [&](absl::string_view cause) {
    return absl::NotFoundError(Formatted("%s: %s", path, cause));
  };
  const StatusOr<std::wstring> full = SystemPath(path);
  if (!full.ok()) return failure(full.status().message());
  DWORD mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);  // Or a damaged DLL would open a dialog.
  // What it needs is looked for beside it first.
  const HMODULE library = LoadLibraryExW(full->c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH);
  void* symbol = library != nullptr ? Export<void>(library, name) : nullptr;
  const DWORD error = GetLastError();
  SetThreadErrorMode(mode, nullptr);
  if (symbol == nullptr) return failure(ErrorText(error));
  return symbol;
}

double LogGamma(double x) {
  static std::mutex sign_mutex;  // MinGW's has that global too, and no lgamma_r.
  const std::lock_guard lock(sign_mutex);
  return std::lgamma(x);
}

uint64_t ForkGeneration() { return ProcessIsEnding() ? 1 : 0; }

std::unique_ptr<Thread> StartThread(std::function<void()> body) noexcept {
  if (ProcessIsEnding()) return nullptr;
  try {
    return std::make_unique<DetachedThread>(std::move(body));
  } catch (const std::exception&) {
    return nullptr;
  }
}

}  // namespace kvs::os
