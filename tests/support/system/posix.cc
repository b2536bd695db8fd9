#include <sys/mman.h>

#include <ctime>
#include <stdexcept>

#include "support/process.h"
#include "support/system.h"

namespace kvsift::test {
namespace {

double Seconds(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

}  // namespace

double OtherThreadsCpuSeconds() {
  return Seconds(CLOCK_PROCESS_CPUTIME_ID) - Seconds(CLOCK_THREAD_CPUTIME_ID);
}

void SetVariable(const std::string& name, const std::string& value) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  value.empty() ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1);
}

void* MapZeros(size_t bytes) {
  void* zeros = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (zeros == MAP_FAILED) throw std::runtime_error("the addresses cannot be reserved");
  return zeros;
}

void Unmap(void* zeros, size_t bytes) { munmap(zeros, bytes); }

void SetAccessible(void* pages, size_t bytes, bool accessible) {
  if (mprotect(pages, bytes, accessible ? PROT_READ | PROT_WRITE : PROT_NONE) != 0)
    throw std::runtime_error("the addresses cannot be protected");
}

}  // namespace kvsift::test
