// Memory straight from the system, which is resident once written and can be given back.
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
  // Gives back the system's pages that lie wholly in the range. They then hold anything.
  void Discard(size_t first, size_t bytes) const;
  void Zero() const;
  // Keeps only the addresses. Nothing may use them before Commit(), after which they read as zeros.
  void Decommit();
  // Does nothing unless it is decommitted. Throws std::bad_alloc.
  void Commit();
  void Unmap();

 private:
  void Reserve(size_t bytes);

  uint8_t* data_ = nullptr;
  size_t size_ = 0;
  size_t reserved_ = 0;
  bool committed_ = true;
};

}  // namespace kvs_ggml
