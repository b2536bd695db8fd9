// Prefetching, in assembly because GCC deletes loops and functions that only call its built-in.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "cpu/scratch.h"

namespace kvs::cpu {

// Into the second-level cache. The address is an integer because it may lie past the end of
// anything; a prefetch never faults.
[[gnu::always_inline]] inline void Prefetch(uintptr_t address, int64_t bytes = 1) {
  for (int64_t at = 0; at < bytes; at += kCacheLine) {
#if defined(__x86_64__) && defined(__clang__)  // It lacks the "p" constraint.
    asm volatile("prefetcht1 (%0)" : : "r"(address + at));
#elif defined(__x86_64__)
    asm volatile("prefetcht1 %a0" : : "p"(address + at));
#else
    asm volatile("prfm pldl2keep, [%0]" : : "r"(address + at));
#endif
  }
}

// One line, into the first-level cache.
[[gnu::always_inline]] inline void PrefetchNear(uintptr_t address) {
#if defined(__x86_64__) && defined(__clang__)
  asm volatile("prefetcht0 (%0)" : : "r"(address));
#elif defined(__x86_64__)
  asm volatile("prefetcht0 %a0" : : "p"(address));
#else
  asm volatile("prfm pldl1keep, [%0]" : : "r"(address));
#endif
}

// Scattered lines that a tile to come will read. Prefetching them at once would stall until most
// had arrived, so the kernels take a few between their steps.
class PrefetchQueue {
 public:
  explicit PrefetchQueue(int lines_per_step) : lines_per_step_(lines_per_step) {}
  PrefetchQueue(const PrefetchQueue&) = delete;
  PrefetchQueue& operator=(const PrefetchQueue&) = delete;

  void Clear() { next_ = end_ = lines_.data(); }

  // Once the queue is full, more is left to be fetched when it is read.
  [[gnu::always_inline]] void Add(uintptr_t row, int64_t bytes) {
    uintptr_t* end = end_;
    for (uintptr_t line = row & ~uintptr_t{kCacheLine - 1};
         line < row + bytes && end != lines_.end(); line += kCacheLine) {
      *end++ = line;
    }
    end_ = end;
  }
  [[gnu::always_inline]] void Add(const uint8_t* row, int64_t bytes) {
    Add(reinterpret_cast<uintptr_t>(row), bytes);
  }

  [[gnu::always_inline]] void Step() { Take(std::min<int64_t>(lines_per_step_, end_ - next_)); }
  void Drain() { Take(end_ - next_); }

 private:
  [[gnu::always_inline]] void Take(int64_t count) {
    for (const uintptr_t line : std::span(std::exchange(next_, next_ + count), count))
      Prefetch(line);
  }

  int lines_per_step_;
  std::array<uintptr_t, 1152> lines_;  // A tile of f32 at head size 128, unaligned.
  uintptr_t* next_ = lines_.data();
  uintptr_t* end_ = lines_.data();
};

}  // namespace kvs::cpu
