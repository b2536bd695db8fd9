#include "core/os/openmp.h"

#include <dlfcn.h>

#include <cstdint>

#include "core/os/os.h"
#include "core/os/posix/system.h"

namespace kvs::os {

// The loader's own order, so that a preloaded runtime wins here as it does for that library.
OpenMpParallel OpenMpOf(const void* code) {
  constexpr const char* kName = "GOMP_parallel";
  void* found = PreemptingSymbol(kName);
  if (Dl_info holder{}; found == nullptr && dladdr(code, &holder) != 0)
    found = LoadSymbol(holder.dli_fname, kName).value_or(nullptr);
  return reinterpret_cast<OpenMpParallel>(found);
}

bool IsForkedChild() {
  static const uint64_t first_generation = ForkGeneration();
  static const bool forked_earlier = ForkedBeforeLoad();
  return forked_earlier || ForkGeneration() != first_generation;
}

}  // namespace kvs::os
