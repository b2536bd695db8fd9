// Calls to the operating system, other than those for files, processors and virtual memory.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <thread>

#include "core/status.h"

namespace kvs::os {

// The machine's memory, within the limits of the process and of its cgroup.
int64_t UsableMemoryBytes();

std::optional<std::string> Environment(const char* name);

// The folder of the library or program that holds this code.
std::string OwnFolder();

// Loads a shared library for good, and finds one of its exports.
StatusOr<void*> LoadSymbol(const std::string& path, const char* name);

// Differs between a process and any child of fork(), in which the parent's threads do not exist.
uint64_t ForkGeneration();

// Starts a thread that takes none of the host's signals. Empty if the system refuses.
std::optional<std::thread> StartThread(std::function<void()> body);

// Linux's control groups, version 1 or 2, set the next two limits. Each is the tightest among the
// process's own group and that group's parents, or kInt64Max if there is none.

// The quota of processor time, rounded up to whole processors.
int64_t CgroupProcessors();

// The bytes beyond which the process is throttled or killed.
int64_t CgroupMemoryBytes();

}  // namespace kvs::os
