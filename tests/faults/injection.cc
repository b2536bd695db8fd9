#include "faults/injection.h"

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <new>

#include "faults/system_calls.h"

namespace kvsift::test {
namespace {

Fault planned;
std::atomic<bool> armed{false};
std::atomic<int64_t> uses_left{0};
std::atomic<int64_t> allocations_made{0};
std::atomic<int64_t> live_allocations{0};

void* TryAllocate(size_t size, std::align_val_t alignment = {}) noexcept {
  const size_t boundary = std::max(static_cast<size_t>(alignment), alignof(std::max_align_t));
  void* memory = Strikes(Resource::kMemory) ? nullptr : AllocateAligned(size, boundary);
  if (memory == nullptr) return nullptr;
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
  FreeAligned(memory);
}

}  // namespace

bool Strikes(Resource resource) {
  if (!armed || resource != planned.resource) return false;
  const int64_t left = uses_left--;
  if (left > 0 || (left < 0 && !planned.lasting)) return false;
  errno = planned.error;
  return true;
}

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

int64_t LiveAllocations() {
  AwaitEndingThreads();
  return live_allocations;
}

}  // namespace kvsift::test

using kvsift::test::Allocate;
using kvsift::test::Deallocate;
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
