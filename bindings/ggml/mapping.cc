#include "mapping.h"

#include <cstring>
#include <new>
#include <utility>

#include "os/os.h"

namespace kvs_ggml {
namespace {

// A mapping that has to be copied reserves this many times its size, so that copies are rare.
constexpr size_t kRoomToGrow = 8;

size_t RoundDownToPage(size_t bytes) {
  static const size_t page = os::PageBytes();
  return bytes / page * page;
}

size_t RoundUpToPage(size_t bytes) { return 0 - RoundDownToPage(0 - bytes); }

}  // namespace

void Mapping::Grow(size_t bytes) {
  bytes = RoundUpToPage(bytes);
  if (bytes <= size_) return;
  if (bytes > reserved_) Reserve(bytes);
  if (!os::Commit(data_ + size_, bytes - size_)) throw std::bad_alloc();
  size_ = bytes;
}

void Mapping::Reserve(size_t bytes) {
  if (uint8_t* extended = data_ == nullptr ? nullptr : os::Extend(data_, reserved_, bytes)) {
    data_ = extended;
    reserved_ = bytes;
    return;
  }
  Mapping larger;
  larger.reserved_ = data_ == nullptr ? bytes : kRoomToGrow * bytes;
  larger.data_ = os::Reserve(larger.reserved_);
  if (larger.data_ == nullptr) throw std::bad_alloc();
  larger.Grow(size_);
  if (size_ > 0) std::memcpy(larger.data_, data_, size_);
  std::swap(data_, larger.data_);
  std::swap(reserved_, larger.reserved_);
}

void Mapping::AvoidHugePages() const { os::AvoidHugePages(data_, reserved_); }

void Mapping::Discard(size_t first, size_t bytes) const {
  const size_t begin = RoundUpToPage(first);
  const size_t end = RoundDownToPage(first + bytes);
  if (begin < end) os::Discard(data_ + begin, end - begin);
}

void Mapping::Zero() const { os::Zero(data_, size_); }

void Mapping::Decommit() {
  os::Decommit(data_, size_);
  committed_ = false;
}

void Mapping::Commit() {
  if (!committed_ && !os::Commit(data_, size_)) throw std::bad_alloc();
  committed_ = true;
}

void Mapping::Unmap() {
  if (data_ != nullptr) os::Unreserve(data_, reserved_);
  data_ = nullptr;
  size_ = reserved_ = 0;
  committed_ = true;
}

}  // namespace kvs_ggml
