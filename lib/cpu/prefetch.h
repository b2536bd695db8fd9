// Prefetching, in assembly because GCC deletes loops and functions that only call its built-in.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "cpu/scratch.h"

namespace kvs::cpu {

// Into the second-level cache. The address is an integer because it may lie past the end of
// anything; a prefetch never faults.
[[gnu::always_inline]] inline void Prefetch(uintptr_t address, int64_t bytes = 1) {
  for (int64_t at = 0; at < bytes; at += kCacheLine) {
#ifdef __x86_64__
    asm volatile("prefetcht1 %a0" : : "p"(address + at));
#else
    asm volatile("prfm pldl2keep, [%0]" : : "r"(address + at));
#endif
  }
}

// Scattered rows that a tile to come will read. Prefetching them at once would stall until most had
// arrived, so the kernels take a few between their steps.
class PrefetchQueue {
 public:
  static constexpr int kCapacity = 6 * 64;

  explicit PrefetchQueue(int rows_per_step) : rows_per_step_(rows_per_step) {}

  void Clear() { next_ = end_ = 0; }
  void Add(const uint8_t* row, int64_t bytes) {
    const uintptr_t skew = reinterpret_cast<uintptr_t>(row) % kCacheLine;
    rows_[end_++] = {reinterpret_cast<uintptr_t>(row) - skew, bytes + static_cast<int64_t>(skew)};
  }

  [[gnu::always_inline]] void Step() { Take(std::min(next_ + rows_per_step_, end_)); }
  void Drain() { Take(end_); }

 private:
  struct Row {
    uintptr_t address;
    int64_t bytes;
  };

  [[gnu::always_inline]] void Take(int end) {
    for (int row = next_; row < end; ++row) Prefetch(rows_[row].address, rows_[row].bytes);
    next_ = end;
  }

  int rows_per_step_;
  int next_ = 0;
  int end_ = 0;
  std::array<Row, kCapacity> rows_;
};

}  // namespace kvs::cpu
