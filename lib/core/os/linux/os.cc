#include "core/os/os.h"

#include <dlfcn.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "core/os/posix/system.h"

namespace kvs::os {

std::string FolderOf(const void* address) {
  Dl_info info{};
  if (dladdr(address, &info) == 0 || info.dli_fname == nullptr) return ".";
  // dladdr gives the path as it was loaded, which may be relative; /proc has the absolute one.
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    const size_t path = line.find('/');
    if (path != std::string::npos &&
        std::strtoull(line.c_str(), nullptr, 16) == reinterpret_cast<uintptr_t>(info.dli_fbase)) {
      return line.substr(path, line.rfind('/') - path);
    }
  }
  const std::string given = info.dli_fname;
  return given.substr(0, given.rfind('/'));
}

std::string LibraryFileName(const std::string& name) { return "lib" + name + ".so"; }

void* PreemptingSymbol(const char* name) { return dlsym(RTLD_DEFAULT, name); }

bool ForkedBeforeLoad() {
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

}  // namespace kvs::os
