// Small arrays whose sizes are learnt one after another, and that are freed together.
#pragma once

#include <memory>
#include <new>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/arithmetic.h"

namespace kvs {

// Not std::pmr's monotonic buffer, which macOS has only from version 14.
class Tables {
 public:
  // Once `buffer` is used up, it takes from the heap if it `may_grow`, or else throws.
  Tables(uint8_t* buffer, int64_t bytes, bool may_grow)
      : next_(buffer), left_(bytes), may_grow_(may_grow) {}

  // The most that Take uses up.
  template <class T>
  static int64_t BytesFor(int64_t count) {
    // NOLINTNEXTLINE(bugprone-sizeof-expression): T may be a pointer.
    return SaturatingAdd(SaturatingMul(count, sizeof(T)), alignof(T));
  }

  // For the caller to construct the elements in.
  template <class T>
  T* RoomFor(int64_t count) {
    static_assert(std::is_trivially_destructible_v<T>);
    const size_t bytes = BytesFor<T>(count) - alignof(T);
    while (std::align(alignof(T), bytes, next_, left_) == nullptr) Grow(BytesFor<T>(count));
    left_ -= bytes;
    return static_cast<T*>(std::exchange(next_, static_cast<uint8_t*>(next_) + bytes));
  }

  // The elements are zero, and outlive this object if `buffer` held them.
  template <class T>
  std::span<T> Take(int64_t count) {
    if (count == 0) return {};
    T* array = RoomFor<T>(count);
    std::uninitialized_value_construct_n(array, count);
    return {array, static_cast<size_t>(count)};
  }

 private:
  void Grow(int64_t bytes) {
    if (!may_grow_) throw std::bad_alloc();
    const int64_t with_spare = SaturatingMul(bytes, 2);
    next_ = grown_.emplace_back(std::make_unique_for_overwrite<uint8_t[]>(with_spare)).get();
    left_ = with_spare;
  }

  void* next_;
  size_t left_;
  bool may_grow_;
  std::vector<std::unique_ptr<uint8_t[]>> grown_;
};

}  // namespace kvs
