// Prefetching, at once or from a queue.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "core/portable.h"
#include "cpu/runtime/scratch.h"

namespace kvs::cpu {

// Into the second-level cache. The address is an integer because it may lie past the end of
// anything; a prefetch never faults.
KVS_ALWAYS_INLINE inline void Prefetch(uintptr_t address, int64_t bytes = 1) {
  for (int64_t at = 0; at < bytes; at += kCacheLine) KVS_PREFETCH_TO_L2(address + at);
}

// One line, into the first-level cache.
KVS_ALWAYS_INLINE inline void PrefetchNear(uintptr_t address) { KVS_PREFETCH_TO_L1(address); }

// Scattered cache lines that a later tile will read. A burst of prefetches stalls or is mostly
// dropped (64 at a time take nearly three times as long), so kernels issue a few between steps.
class PrefetchQueue {
 public:
  PrefetchQueue() {}  // Written out, so that no initialiser clears the lines.
  PrefetchQueue(const PrefetchQueue&) = delete;
  PrefetchQueue& operator=(const PrefetchQueue&) = delete;

  void Clear() { next_ = end_ = lines_.data(); }

  // Once the queue is full, more is left to be fetched when it is read.
  KVS_ALWAYS_INLINE void Add(uintptr_t row, int64_t bytes) {
    uintptr_t* end = end_;
    for (uintptr_t line = row & ~uintptr_t{kCacheLine - 1};
         line < row + bytes && end != lines_.end(); line += kCacheLine) {
      *end++ = line;
    }
    end_ = end;
  }
  KVS_ALWAYS_INLINE void Add(const uint8_t* row, int64_t bytes) {
    Add(reinterpret_cast<uintptr_t>(row), bytes);
  }

  // The line that holds this byte.
  KVS_ALWAYS_INLINE void Add(const uint8_t* byte) {
    if (end_ != lines_.end()) *end_++ = reinterpret_cast<uintptr_t>(byte);
  }
  // The line that holds this byte of each row.
  void AddEach(std::span<const uint8_t* const> rows, int64_t byte) {
    const auto room = static_cast<size_t>(lines_.end() - end_);
    end_ = std::transform(
        rows.begin(), rows.begin() + std::min(rows.size(), room), end_,
        [byte](const uint8_t* row) { return reinterpret_cast<uintptr_t>(row) + byte; });
  }

  // Eight at once overlap their TLB misses, and are still few enough not to be dropped.
  KVS_ALWAYS_INLINE void LongStep() {
    if (end_ - next_ >= 8) Take(8);
  }
  KVS_ALWAYS_INLINE void Step() {
    due_ = !due_;
    if (due_) LongStep();
  }
  // Queues every line again, as far as there is room. A prefetch that misses the TLB may be
  // dropped, but its repeat finds the translation.
  void Repeat() { end_ = std::copy_n(next_, std::min(end_ - next_, lines_.end() - end_), end_); }
  void Drain() { Take(end_ - next_); }

 private:
  KVS_ALWAYS_INLINE void Take(int64_t count) {
    for (const uintptr_t line : std::span(std::exchange(next_, next_ + count), count))
      Prefetch(line);
  }

  std::array<uintptr_t, 1152> lines_;  // A tile of f32 at head size 128, unaligned.
  bool due_ = false;
  uintptr_t* next_ = lines_.data();
  uintptr_t* end_ = lines_.data();
};

}  // namespace kvs::cpu
