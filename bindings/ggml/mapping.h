// Memory straight from the system, which is committed when first written and can be given back.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kvs_ggml {

class Mapping {
 public:
  Mapping() = default;
  Mapping(const Mapping&) = delete;
  ~Mapping() { Unmap(); }

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }

  // Keeps the contents, but may move them. Throws std::bad_alloc.
  void Grow(size_t bytes);
  // For memory that is used in pieces much smaller than a huge page.
  void AvoidHugePages() const;
  // Gives back the system's pages that lie wholly in the range. They then read as zeros.
  void Release(size_t first, size_t bytes) const;
  void Unmap();

 private:
  uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

}  // namespace kvs_ggml
