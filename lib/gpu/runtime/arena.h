// Memory that is allocated and freed in a stream's order, for a device without dependable pools.
//
// It keeps the blocks that it has allocated. A freed block goes at once to the same stream, and to
// any other when the work before its release has run. A block that a capture took belongs to that
// graph. Only kvsift's own graphs tell when they end, so the others keep theirs as long as this.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <unordered_map>

#include "gpu/runtime/gpu.h"

namespace kvs::gpu {

class Arena {
 public:
  static StatusOr<std::unique_ptr<Arena>> Make(const Gpu& gpu);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  DriverResult AllocateOn(Stream stream, int64_t bytes, void** data);
  void FreeOn(Stream stream, std::span<void* const> blocks) noexcept;
  // Gives the device the freed blocks of a capture, or with 0 those of none. If there are any, it
  // waits for the device and returns true.
  bool Trim(uint64_t capture = 0) noexcept;

 private:
  struct Block {
    void* data = nullptr;
    Driver::Event freed = nullptr;
    Stream stream = nullptr;  // Its last user.
  };
  struct Key {
    bool operator<(const Key& other) const {
      return capture != other.capture ? capture < other.capture : bytes < other.bytes;
    }

    uint64_t capture;
    int64_t bytes;
  };
  using Blocks = std::multimap<Key, Block>;

  explicit Arena(const Gpu& gpu) : gpu_(gpu), driver_(gpu.driver()) {}

  // A freed block that `stream` may use in `capture`, or an empty node.
  Blocks::node_type Reuse(Stream stream, uint64_t capture, int64_t bytes);
  bool TrimLocked(uint64_t capture) noexcept;
  void Destroy(const Block& block) noexcept;

  const Gpu& gpu_;
  Driver& driver_;
  Stream relay_ = nullptr;  // Follows the streams that free blocks, and takes the events.
  std::mutex mutex_;
  Blocks freed_;
  std::unordered_map<void*, Blocks::node_type> taken_;  // As nodes, so that freeing cannot fail.
};

}  // namespace kvs::gpu
