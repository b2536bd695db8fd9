#include "mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include <new>

namespace kvs_ggml {
namespace {

size_t RoundDownToPage(size_t bytes) {
  static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return bytes / page * page;
}

size_t RoundUpToPage(size_t bytes) { return -RoundDownToPage(-bytes); }

}  // namespace

void Mapping::Grow(size_t bytes) {
  bytes = RoundUpToPage(bytes);
  if (bytes <= size_) return;
  void* const grown = data_ == nullptr ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
                                       : mremap(data_, size_, bytes, MREMAP_MAYMOVE);
  if (grown == MAP_FAILED) throw std::bad_alloc();  // NOLINT(performance-no-int-to-ptr)
  data_ = static_cast<uint8_t*>(grown);
  size_ = bytes;
}

void Mapping::AvoidHugePages() const { madvise(data_, size_, MADV_NOHUGEPAGE); }

void Mapping::Release(size_t first, size_t bytes) const {
  const size_t begin = RoundUpToPage(first);
  const size_t end = RoundDownToPage(first + bytes);
  if (begin < end) madvise(data_ + begin, end - begin, MADV_DONTNEED);
}

void Mapping::Unmap() {
  if (data_ != nullptr) munmap(data_, size_);
  data_ = nullptr;
  size_ = 0;
}

}  // namespace kvs_ggml
