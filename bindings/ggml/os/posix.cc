// What Linux and macOS share. Both commit a page when it is first written, and a page that either
// one's Discard() has taken reads as zeros.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

#include "os.h"

namespace kvs_ggml::os {

std::string Environment(const char* name) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): llama.cpp reads its own likewise.
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

size_t PageBytes() { return static_cast<size_t>(sysconf(_SC_PAGESIZE)); }

uint8_t* Reserve(size_t bytes) {
  void* const data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr)
  return static_cast<uint8_t*>(data);
}

void Unreserve(uint8_t* data, size_t bytes) { munmap(data, bytes); }

bool Commit(uint8_t*, size_t) { return true; }

void Decommit(uint8_t* data, size_t bytes) { Discard(data, bytes); }

void Zero(uint8_t* data, size_t bytes) { Discard(data, bytes); }

}  // namespace kvs_ggml::os
