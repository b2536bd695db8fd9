#include "faults/injection.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <new>

namespace kvsift::test {
namespace {

Fault planned;
std::atomic<bool> armed{false};
std::atomic<int64_t> uses_left{0};
std::atomic<int64_t> allocations_made{0};
std::atomic<int64_t> live_allocations{0};

bool Strikes(Resource resource) {
  if (!armed || resource != planned.resource) return false;
  const int64_t left = uses_left--;
  if (left > 0 || (left < 0 && !planned.lasting)) return false;
  errno = planned.error;
  return true;
}

void* TryAllocate(size_t size, std::align_val_t alignment = {}) noexcept {
  void* memory = nullptr;
  const size_t boundary = std::max(static_cast<size_t>(alignment), alignof(std::max_align_t));
  if (Strikes(Resource::kMemory) || posix_memalign(&memory, boundary, size) != 0) return nullptr;
  ++allocations_made;
  ++live_allocations;
  return memory;
}

void* Allocate(size_t size, std::align_val_t alignment = {}) {
  if (void* memory = TryAllocate(size, alignment)) return memory;
  throw std::bad_alloc();
}

void Deallocate(void* memory) noexcept {
  if (memory != nullptr) --live_allocations;
  std::free(memory);
}

// Calls the C library's function of that name, unless the fault strikes.
template <class Result, class... Args>
Result Forward(Resource resource, const char* name, Result failure, Args... args) {
  if (Strikes(resource)) return failure;
  return reinterpret_cast<Result (*)(Args...)>(dlsym(RTLD_NEXT, name))(args...);
}

}  // namespace

void ArmFault(const Fault& fault, int64_t spared) {
  planned = fault;
  uses_left = spared;
  armed = true;
}

bool DisarmFault() {
  armed = false;
  return uses_left < 0;
}

int64_t AllocationsMade() { return allocations_made; }
int64_t LiveAllocations() { return live_allocations; }

}  // namespace kvsift::test

using kvsift::test::Allocate;
using kvsift::test::Deallocate;
using kvsift::test::Forward;
using kvsift::test::Resource;
using kvsift::test::TryAllocate;

// A sanitizer has its own version of each form, so none can be left to its default.
void* operator new(size_t size) { return Allocate(size); }
void* operator new[](size_t size) { return Allocate(size); }
void* operator new(size_t size, std::align_val_t alignment) { return Allocate(size, alignment); }
void* operator new(size_t size, const std::nothrow_t&) noexcept { return TryAllocate(size); }
void* operator new(size_t size, std::align_val_t alignment, const std::nothrow_t&) noexcept {
  return TryAllocate(size, alignment);
}
void operator delete(void* memory) noexcept { Deallocate(memory); }
void operator delete[](void* memory) noexcept { Deallocate(memory); }
void operator delete(void* memory, size_t) noexcept { Deallocate(memory); }
void operator delete[](void* memory, size_t) noexcept { Deallocate(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { Deallocate(memory); }
void operator delete(void* memory, size_t, std::align_val_t) noexcept { Deallocate(memory); }

#pragma GCC visibility push(default)
extern "C" {

void* mmap(void* at, size_t size, int access, int flags, int file, off_t offset) noexcept {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return Forward(Resource::kMemory, "mmap", MAP_FAILED, at, size, access, flags, file, offset);
}

int mprotect(void* at, size_t size, int access) noexcept {
  return Forward(Resource::kMemory, "mprotect", -1, at, size, access);
}

// These two move only part of a large request, as they may.
ssize_t pread(int file, void* to, size_t size, off_t offset) {
  return Forward(Resource::kDisk, "pread", ssize_t{-1}, file, to, std::min<size_t>(size, 5000),
                 offset);
}

ssize_t pwrite(int file, const void* from, size_t size, off_t offset) {
  return Forward(Resource::kDisk, "pwrite", ssize_t{-1}, file, from, std::min<size_t>(size, 5000),
                 offset);
}

int fallocate(int file, int mode, off_t offset, off_t size) {
  return Forward(Resource::kDisk, "fallocate", -1, file, mode, offset, size);
}

int fsync(int file) { return Forward(Resource::kDisk, "fsync", -1, file); }

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) noexcept {
  return Forward(Resource::kDisk, "linkat", -1, from_folder, from, to_folder, to, flags);
}

int renameat(int from_folder, const char* from, int to_folder, const char* to) noexcept {
  return Forward(Resource::kDisk, "renameat", -1, from_folder, from, to_folder, to);
}

}  // extern "C"
#pragma GCC visibility pop
