#include "core/os/process.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

namespace kvs::os {

void SetEnvironment(const std::string& name, const std::string& value) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no other thread has started.
  if ((value.empty() ? unsetenv(name.c_str()) : setenv(name.c_str(), value.c_str(), 1)) != 0)
    throw std::bad_alloc();
}

std::string ModuleFileName(const std::string& name) { return "lib" + name + ".so"; }

// A module has its own search path.
std::string OfferModule(const std::string& path, const std::string& /*library_folder*/) {
  return path;
}

Status ReplaceProcess(std::vector<std::string> words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t index = 0; index < words.size(); ++index) pointers[index] = words[index].data();
  execvp(pointers[0], pointers.data());
  return FailedPrecondition("%s", std::generic_category().message(errno));
}

}  // namespace kvs::os
