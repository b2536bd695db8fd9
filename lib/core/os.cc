#include "core/os.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <fstream>

#include "core/arithmetic.h"

namespace kvs::os {
namespace {

// The cgroup's processor quota, rounded up; 0 if it has none.
int64_t ProcessorQuota() {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? CeilDiv(quota, period) : 0;
}

}  // namespace

int UsableProcessors() {
  int64_t count = std::thread::hardware_concurrency();
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) == 0) count = CPU_COUNT(&allowed);
#endif
  if (const int64_t quota = ProcessorQuota(); quota > 0) count = std::min(count, quota);
  return static_cast<int>(std::max<int64_t>(count, 1));
}

std::optional<std::string> Environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets one.
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

std::string OwnFolder() {
  static const char kInThisLibrary = 0;
  Dl_info info{};
  if (dladdr(&kInThisLibrary, &info) == 0 || info.dli_fname == nullptr) return ".";
  // The loader keeps the path as it was given, which may be relative; the kernel knows it whole.
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const size_t path = line.find('/');
    if (path != std::string::npos &&
        std::strtoull(line.c_str(), nullptr, 16) == reinterpret_cast<uintptr_t>(info.dli_fbase)) {
      return line.substr(path, line.rfind('/') - path);
    }
  }
  const std::string given = info.dli_fname;
  return given.substr(0, given.rfind('/'));
}

StatusOr<void*> LoadSymbol(const std::string& path, const char* name) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = library != nullptr ? dlsym(library, name) : nullptr;
  if (symbol != nullptr) return symbol;
  const char* cause = dlerror();  // NOLINT(concurrency-mt-unsafe): each thread has its own.
  return absl::NotFoundError(cause != nullptr ? cause : path);
}

uint64_t ForkGeneration() {
  static std::atomic<uint64_t> generation{0};
  static const bool counting = pthread_atfork(nullptr, nullptr, [] { ++generation; }) == 0;
  return counting ? generation.load(std::memory_order_relaxed) : static_cast<uint64_t>(getpid());
}

std::optional<std::thread> StartThread(std::function<void()> body) {
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  // Faults stay open, so that the host's crash handler still sees them.
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  std::optional<std::thread> thread;
  try {
    thread.emplace(std::move(body));
  } catch (const std::exception&) {
    thread.reset();
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return thread;
}

}  // namespace kvs::os
