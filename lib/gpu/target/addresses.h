// What the host's page tables say of an address that the vendor's runtime does not know.
#pragma once

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>

namespace kvs::gpu {

enum class HostAddress { kUnmapped, kReserved, kMemory };

// The runtimes keep a device's addresses reserved on the host, with no access.
inline HostAddress ClassifyOnHost(const void* address) {
  auto* byte = static_cast<char*>(const_cast<void*>(address));
  unsigned char result = 0;
  if (mincore(byte - reinterpret_cast<uintptr_t>(byte) % getpagesize(), 1, &result) != 0 &&
      errno == ENOMEM) {
    return HostAddress::kUnmapped;
  }
  const iovec to{&result, 1};
  const iovec from{byte, 1};
  const bool refused = process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0 && errno == EFAULT;
  return refused ? HostAddress::kReserved : HostAddress::kMemory;
}

}  // namespace kvs::gpu
