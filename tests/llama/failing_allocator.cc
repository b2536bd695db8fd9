// Preloaded, it fails one allocation or mapping of kvsift's or the plug-in's. llama.cpp's own are
// spared, since it aborts on those.
#include <dlfcn.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>

// How many succeed before the one that fails. It is negative afterwards.
int64_t allocations_left = -1;

namespace {

bool Strikes(void* caller) {
  Dl_info library{};
  if (allocations_left < 0 || dladdr(caller, &library) == 0) return false;
  return std::strstr(library.dli_fname, "kvsift.so") != nullptr && allocations_left-- == 0;
}

}  // namespace

void* operator new(size_t size) {
  if (Strikes(__builtin_return_address(0))) throw std::bad_alloc();
  return std::malloc(size);
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

void* mremap(void* address, size_t size, size_t new_size, int flags, ...) noexcept {
  if (Strikes(__builtin_return_address(0))) return MAP_FAILED;
  static const auto next = reinterpret_cast<decltype(&mremap)>(dlsym(RTLD_NEXT, "mremap"));
  return next(address, size, new_size, flags);
}
