// A growing array of equal blocks. A block may have a part in each of two mappings, since attention
// takes a pool of keys and a pool of values that one table indexes.
#pragma once

#include <array>
#include <vector>

#include "mapping.h"

namespace kvs_ggml {

class BlockPool {
 public:
  static constexpr int32_t kNone = -1;

  explicit BlockPool(std::array<size_t, 2> part_bytes) : part_bytes_(part_bytes) {}

  int64_t blocks() const { return blocks_; }
  int64_t bytes_used() const {
    return (blocks_ - std::ssize(free_)) * static_cast<int64_t>(part_bytes_[0] + part_bytes_[1]);
  }
  // Take() may move every block.
  uint8_t* At(int32_t block, int part = 0) const {
    return parts_[part].data() + block * part_bytes_[part];
  }

  int32_t Take() {
    if (free_.empty()) Grow();
    const int32_t block = free_.back();
    free_.pop_back();
    return block;
  }

  // It cannot fail. The block stays readable, since a table names one for each hidden page too.
  void Give(int32_t block) {
    for (int part = 0; part < 2; ++part)
      parts_[part].Discard(block * part_bytes_[part], part_bytes_[part]);
    free_.push_back(block);
  }

  void Clear() {
    for (Mapping& part : parts_) part.Unmap();
    free_ = {};
    blocks_ = 0;
  }

 private:
  void Grow() {
    const int32_t blocks = blocks_ + blocks_ / 8 + 4;
    free_.reserve(blocks);
    for (int part = 0; part < 2; ++part) {
      parts_[part].Grow(blocks * part_bytes_[part]);
      parts_[part].AvoidHugePages();
    }
    for (int32_t block = blocks; block-- > blocks_;) free_.push_back(block);
    blocks_ = blocks;
  }

  std::array<size_t, 2> part_bytes_;
  std::array<Mapping, 2> parts_;
  std::vector<int32_t> free_;
  int32_t blocks_ = 0;
};

}  // namespace kvs_ggml
