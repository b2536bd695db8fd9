// Calls to the operating system, other than those for files, processors and virtual memory.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/status.h"

namespace kvs::os {

// The machine's memory, within the limits of the process and of its cgroup or job.
int64_t UsableMemoryBytes();

std::optional<std::string> Environment(const char* name);

// The folder of the library or program that holds an address.
std::string FolderOf(const void* address);
inline std::string OwnFolder() { return FolderOf(reinterpret_cast<const void*>(&OwnFolder)); }

// The file of a shared library: "kvsift" is libkvsift.so, libkvsift.dylib or kvsift.dll.
std::string LibraryFileName(const std::string& name);

// Loads a shared library for good, and finds one of its exports.
StatusOr<void*> LoadSymbol(const std::string& path, const char* name);

// std::lgamma, without its write to a global, which threads cannot share.
double LogGamma(double x);

// Changes when the other threads have vanished: in a child of fork(), and on Windows once the
// process has begun to end.
uint64_t ForkGeneration();

// Its destructor waits until the body has returned. A body that has not begun by then may never
// run.
class Thread {
 public:
  virtual ~Thread() = default;
};

// Starts a thread that takes none of the host's signals. Null if the system refuses.
std::unique_ptr<Thread> StartThread(std::function<void()> body) noexcept;

}  // namespace kvs::os
