// Calls to the operating system, other than those for files, processors and virtual memory.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "core/status.h"

namespace kvs::os {

// The machine's memory, within the limits of the process and of its cgroup or job.
int64_t UsableMemoryBytes();

std::optional<std::string> Environment(const char* name);

// The folder of the library or program that holds this code.
std::string OwnFolder();

// The file of a shared library: "kvsift" is libkvsift.so, libkvsift.dylib or kvsift.dll.
std::string LibraryFileName(const std::string& name);

// Loads a shared library for good, and finds one of its exports.
StatusOr<void*> LoadSymbol(const std::string& path, const char* name);

// std::lgamma, without its write to a global, which threads cannot share.
double LogGamma(double x);

// Differs between a process and any child of fork(), in which the parent's threads do not exist.
uint64_t ForkGeneration();

// Starts a thread that takes none of the host's signals. Empty if the system refuses.
std::optional<std::thread> StartThread(std::function<void()> body);

}  // namespace kvs::os
