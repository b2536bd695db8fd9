#include "support/allocations.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <new>

namespace kvsift::test {
namespace {

std::atomic<int64_t> allocations_made{0};

}  // namespace

int64_t AllocationCount() { return allocations_made; }

}  // namespace kvsift::test

#ifdef __has_feature
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define KVSIFT_SANITIZED
#endif
#endif

#if !defined(KVSIFT_SANITIZED) && !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
// Not inlined, lest the compiler see `free` meet `new`.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  kvsift::test::allocations_made.fetch_add(1, std::memory_order_relaxed);
  if (void* memory = std::malloc(std::max<std::size_t>(bytes, 1))) return memory;
  throw std::bad_alloc();
}

[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
#endif
