// These take the place of the C library's functions.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "faults/system_calls.h"

namespace kvsift::test {
namespace {

// Calls the C library's function of that name, unless the fault strikes.
template <class Result, class... Args>
Result Forward(Resource resource, const char* name, Result failure, Args... args) {
  if (Strikes(resource)) return failure;
  return reinterpret_cast<Result (*)(Args...)>(dlsym(RTLD_NEXT, name))(args...);
}

}  // namespace

// They have been joined.
void AwaitEndingThreads() {}

void* AllocateAligned(size_t size, size_t boundary) {
  void* memory = nullptr;
  return posix_memalign(&memory, boundary, size) == 0 ? memory : nullptr;
}

void FreeAligned(void* memory) { std::free(memory); }

}  // namespace kvsift::test

using kvsift::test::Forward;
using kvsift::test::kMostTransferred;
using kvsift::test::Resource;

#pragma GCC visibility push(default)
extern "C" {

void* mmap(void* at, size_t size, int access, int flags, int file, off_t offset) noexcept {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return Forward(Resource::kMemory, "mmap", MAP_FAILED, at, size, access, flags, file, offset);
}

int mprotect(void* at, size_t size, int access) noexcept {
  return Forward(Resource::kMemory, "mprotect", -1, at, size, access);
}

ssize_t pread(int file, void* to, size_t size, off_t offset) {
  return Forward(Resource::kDisk, "pread", ssize_t{-1}, file, to, std::min(size, kMostTransferred),
                 offset);
}

ssize_t pwrite(int file, const void* from, size_t size, off_t offset) {
  return Forward(Resource::kDisk, "pwrite", ssize_t{-1}, file, from,
                 std::min(size, kMostTransferred), offset);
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
