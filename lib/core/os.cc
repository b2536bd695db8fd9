#include "core/os.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <system_error>

#include "core/arithmetic.h"

namespace kvs::os {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;
// Past this size, a huge page that is only partly used wastes about 3% at most.
constexpr int64_t kRoundUpToHugeFrom = 32 * kHugePage;

std::string LastError() { return std::generic_category().message(errno); }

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
  Dl_info info{};
  if (dladdr(&kHugePage, &info) == 0 || info.dli_fname == nullptr) return ".";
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

StatusOr<std::unique_ptr<VirtualMemory>> VirtualMemory::Reserve(int64_t bytes) {
  std::unique_ptr<VirtualMemory> memory(new VirtualMemory);
  const int64_t padded = RoundUp(bytes, kHugePage) + kHugePage;
  void* mapping =
      mmap(nullptr, padded, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) {  // NOLINT(performance-no-int-to-ptr)
    return Exhausted("cannot reserve addresses for a budget of %d bytes: %s", bytes, LastError());
  }
  memory->mapping_ = mapping;
  memory->mapping_bytes_ = padded;
  memory->data_ =
      static_cast<uint8_t*>(mapping) + -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
#ifdef MADV_NOHUGEPAGE
  madvise(mapping, padded, MADV_NOHUGEPAGE);
#endif
  return memory;
}

VirtualMemory::~VirtualMemory() {
  if (mapping_ != nullptr) munmap(mapping_, mapping_bytes_);
}

Status VirtualMemory::CommitUpTo(int64_t bytes) {
  if (const int64_t end = RoundUp(bytes, kHugePage); end > usable_bytes_) {
    if (mprotect(data_ + usable_bytes_, end - usable_bytes_, PROT_READ | PROT_WRITE) != 0) {
      return Exhausted("cannot commit %d bytes of memory: %s", end - usable_bytes_, LastError());
    }
    usable_bytes_ = end;
  }
#ifdef MADV_HUGEPAGE
  const int64_t huge = bytes < kRoundUpToHugeFrom ? RoundDown(bytes, kHugePage) : usable_bytes_;
  if (huge > huge_bytes_) {
    madvise(data_ + huge_bytes_, huge - huge_bytes_, MADV_HUGEPAGE);
    huge_bytes_ = huge;
  }
#endif
  return OkStatus();
}

void VirtualMemory::Discard(int64_t offset, int64_t bytes) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t begin = RoundUp(offset, page);
  const int64_t end = RoundDown(offset + bytes, page);
  if (end > begin) madvise(data_ + begin, end - begin, MADV_DONTNEED);
}

}  // namespace kvs::os
