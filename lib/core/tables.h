// Small arrays whose sizes are learnt one after another, and that are freed together.
#pragma once

#include <memory>
#include <memory_resource>
#include <span>
#include <type_traits>

#include "core/arithmetic.h"

namespace kvs {

class Tables {
 public:
  // Once `buffer` is used up, it takes from the heap if it `may_grow`, or else throws.
  Tables(uint8_t* buffer, int64_t bytes, bool may_grow)
      : memory_(buffer, bytes,
                may_grow ? std::pmr::new_delete_resource() : std::pmr::null_memory_resource()) {}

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
    return std::pmr::polymorphic_allocator<T>(&memory_).allocate(count);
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
  std::pmr::monotonic_buffer_resource memory_;
};

}  // namespace kvs
