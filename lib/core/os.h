// Every call to the operating system.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "core/status.h"

namespace kvs::os {

// Processors that this process may use, given its affinity and its container's quota.
int UsableProcessors();

std::optional<std::string> Environment(const char* name);

// The folder of the library or program that holds this code.
std::string OwnFolder();

// Loads a shared library for good, and finds one of its exports.
StatusOr<void*> LoadSymbol(const std::string& path, const char* name);

// Differs between a process and any child of fork(), in which the parent's threads do not exist.
uint64_t ForkGeneration();

// Starts a thread that takes none of the host's signals. Empty if the system refuses.
std::optional<std::thread> StartThread(std::function<void()> body);

// Addresses that take no memory until they are committed and touched.
class VirtualMemory {
 public:
  static StatusOr<std::unique_ptr<VirtualMemory>> Reserve(int64_t bytes);

  VirtualMemory(const VirtualMemory&) = delete;
  VirtualMemory& operator=(const VirtualMemory&) = delete;
  ~VirtualMemory();

  uint8_t* data() const { return data_; }

  // Makes the first `bytes` usable.
  Status CommitUpTo(int64_t bytes);

  // Gives the memory behind a range back. It stays usable, with any contents.
  void Discard(int64_t offset, int64_t bytes);

 private:
  VirtualMemory() = default;

  void* mapping_ = nullptr;
  int64_t mapping_bytes_ = 0;
  uint8_t* data_ = nullptr;
  int64_t usable_bytes_ = 0;
  int64_t huge_bytes_ = 0;
};

}  // namespace kvs::os
