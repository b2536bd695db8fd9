// Preloaded, this gives a Linux program system pages of KVSIFT_TEST_PAGE_BYTES, as Apple silicon
// and some Arm servers have. Lengths are rounded up to those, as such a kernel does, and an address
// that it would refuse ends the program.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace {

template <class Function>
Function* Real(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

size_t PageBytes() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): the first call comes before any thread.
  static const size_t bytes = std::strtoull(std::getenv("KVSIFT_TEST_PAGE_BYTES"), nullptr, 10);
  return bytes;
}

size_t WholePages(const char* call, const void* at, size_t bytes) {
  if (reinterpret_cast<uintptr_t>(at) % PageBytes() != 0) {
    std::fprintf(stderr, "%s at %p, which is inside a page of %zu bytes\n", call, at, PageBytes());
    std::abort();
  }
  return (bytes + PageBytes() - 1) / PageBytes() * PageBytes();
}

}  // namespace

extern "C" {

long sysconf(int name) noexcept {
  auto* const real = Real<long(int)>("sysconf");
  const auto page = static_cast<long>(PageBytes());
  if (name == _SC_PAGESIZE) return page;
  return name == _SC_PHYS_PAGES ? real(name) * real(_SC_PAGESIZE) / page : real(name);
}

int munmap(void* at, size_t bytes) noexcept {
  return Real<int(void*, size_t)>("munmap")(at, WholePages("munmap", at, bytes));
}

int mprotect(void* at, size_t bytes, int access) noexcept {
  return Real<int(void*, size_t, int)>("mprotect")(at, WholePages("mprotect", at, bytes), access);
}

int madvise(void* at, size_t bytes, int advice) noexcept {
  return Real<int(void*, size_t, int)>("madvise")(at, WholePages("madvise", at, bytes), advice);
}

void* mmap(void* at, size_t bytes, int access, int flags, int file, off_t offset) noexcept {
  auto* const map = Real<void*(void*, size_t, int, int, int, off_t)>("mmap");
  bytes = WholePages("mmap", at, bytes);
  if (at != nullptr || (flags & MAP_ANONYMOUS) == 0)
    return map(at, bytes, access, flags, file, offset);

  // Takes a page more, and keeps the aligned part.
  void* const padded = map(nullptr, bytes + PageBytes(), access, flags, file, offset);
  if (padded == MAP_FAILED) return padded;  // NOLINT(performance-no-int-to-ptr)
  const size_t before = -reinterpret_cast<uintptr_t>(padded) % PageBytes();
  uint8_t* const aligned = static_cast<uint8_t*>(padded) + before;
  auto* const unmap = Real<int(void*, size_t)>("munmap");
  if (before > 0) unmap(padded, before);
  unmap(aligned + bytes, PageBytes() - before);
  return aligned;
}

}  // extern "C"
