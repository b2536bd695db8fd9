#include "core/os/os.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "core/os/posix/system.h"

namespace kvs::os {
namespace {

class JoinedThread final : public Thread {
 public:
  explicit JoinedThread(std::function<void()> body) : thread_(std::move(body)) {}
  ~JoinedThread() override { thread_.join(); }

 private:
  std::thread thread_;
};

}  // namespace

int64_t UsableMemoryBytes() {
  int64_t bytes =
      std::min(int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE), ContainerMemoryBytes());
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) == 0 && limit.rlim_cur < static_cast<rlim_t>(bytes))
      bytes = static_cast<int64_t>(limit.rlim_cur);
  }
  return bytes;
}

std::optional<std::string> Environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): nothing here sets one.
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

StatusOr<void*> LoadSymbol(const std::string& path, const char* name) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* symbol = library != nullptr ? dlsym(library, name) : nullptr;
  if (symbol != nullptr) return symbol;
  const char* cause = dlerror();  // NOLINT(concurrency-mt-unsafe): each thread has its own.
  return absl::NotFoundError(cause != nullptr ? cause : path);
}

double LogGamma(double x) {
  int sign = 0;
  return lgamma_r(x, &sign);
}

uint64_t ForkGeneration() {
  static std::atomic<uint64_t> generation{0};
  static const bool counting = pthread_atfork(nullptr, nullptr, [] { ++generation; }) == 0;
  return counting ? generation.load(std::memory_order_relaxed) : static_cast<uint64_t>(getpid());
}

std::unique_ptr<Thread> StartThread(std::function<void()> body) noexcept {
  sigset_t blocked;
  sigset_t previous;
  sigfillset(&blocked);
  // Leave fault signals unblocked, so that the host's crash handler still sees them.
  for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP}) sigdelset(&blocked, fault);
  pthread_sigmask(SIG_SETMASK, &blocked, &previous);
  std::unique_ptr<Thread> thread;
  try {
    thread = std::make_unique<JoinedThread>(std::move(body));
  } catch (const std::exception&) {
    thread.reset();
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return thread;
}

}  // namespace kvs::os
