// Working memory for kernels, which is kept between calls.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>

#include "core/arithmetic.h"

namespace kvs::cpu {

inline constexpr int64_t kCacheLine = 64;

// Carves aligned arrays from a buffer. Without a buffer it only adds up their sizes.
class Arena {
 public:
  explicit Arena(uint8_t* base = nullptr) : base_(base) {}

  template <class T>
  T* Take(int64_t count) {
    T* array = base_ == nullptr ? nullptr : reinterpret_cast<T*>(base_ + used_);
    used_ += RoundUp(count * static_cast<int64_t>(sizeof(T)), kCacheLine);
    return array;
  }

  int64_t used() const { return used_; }

 private:
  uint8_t* base_;
  int64_t used_ = 0;
};

// What a struct of arrays takes from the Arena that is its constructor's first argument.
template <class Buffers, class... Args>
int64_t BytesFor(const Args&... args) {
  Arena arena;
  const Buffers measured(arena, args...);
  return arena.used();
}

// Takes no lock, so that a child of fork() can always use it.
class ScratchStore {
 private:
  struct Block;

 public:
  class Lease {
   public:
    Lease(ScratchStore& store, int64_t bytes);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    uint8_t* data() const;

   private:
    ScratchStore& store_;
    std::unique_ptr<Block> block_;
  };

  ScratchStore() = default;
  ScratchStore(const ScratchStore&) = delete;
  ScratchStore& operator=(const ScratchStore&) = delete;
  ~ScratchStore();

 private:
  std::array<std::atomic<Block*>, 8> idle_{};
};

}  // namespace kvs::cpu
