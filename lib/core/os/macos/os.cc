#include "core/os/os.h"

#include <libproc.h>
#include <unistd.h>

#include "core/arithmetic.h"
#include "core/os/posix/system.h"

namespace kvs::os {

int64_t ContainerMemoryBytes() { return kInt64Max; }

// Not dladdr(), whose path may be relative to a working folder that has since changed.
std::string FolderOf(const void* address) {
  char file[PROC_PIDPATHINFO_MAXSIZE] = {};
  if (proc_regionfilename(getpid(), reinterpret_cast<uintptr_t>(address), file, sizeof(file)) <= 0)
    return ".";
  const std::string path = file;
  return path.substr(0, path.rfind('/'));
}

std::string LibraryFileName(const std::string& name) { return "lib" + name + ".dylib"; }

// Each import names the library that it comes from, so no other can take its place.
void* PreemptingSymbol(const char* /*name*/) { return nullptr; }

// exec() sets this flag, and a child does not inherit it.
bool ForkedBeforeLoad() {
  proc_bsdshortinfo process{};
  return proc_pidinfo(getpid(), PROC_PIDT_SHORTBSDINFO, 0, &process, sizeof(process)) > 0 &&
         (process.pbsi_flags & PROC_FLAG_EXEC) == 0;
}

}  // namespace kvs::os
