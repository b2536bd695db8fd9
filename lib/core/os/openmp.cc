#include "core/os/openmp.h"

#include <dlfcn.h>

#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>

#include "core/os/os.h"

namespace kvs::os {
namespace {

// Linux knows of a fork() that came before this library was loaded.
bool KernelSaysForked() {
  constexpr uint64_t kForkedWithoutExec = 0x40;
  std::string line;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  // After the name in brackets come the state, five ids and the flags.
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  std::string skipped;
  for (int field = 0; field < 6; ++field) fields >> skipped;
  uint64_t flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

}  // namespace

// The loader's own order, so that a preloaded runtime wins here as it does for that library.
OpenMpParallel OpenMpOf(const void* code) {
  constexpr const char* kName = "GOMP_parallel";
  void* found = dlsym(RTLD_DEFAULT, kName);
  if (Dl_info holder{}; found == nullptr && dladdr(code, &holder) != 0)
    found = LoadSymbol(holder.dli_fname, kName).value_or(nullptr);
  return reinterpret_cast<OpenMpParallel>(found);
}

bool IsForkedChild() {
  static const uint64_t first_generation = ForkGeneration();
  static const bool forked_earlier = KernelSaysForked();
  return forked_earlier || ForkGeneration() != first_generation;
}

}  // namespace kvs::os
