// Atomic access to plain memory. Apple's libc++ lacks std::atomic_ref in Xcode 15.
#pragma once

#include <atomic>

namespace kvs {

// While threads share `value`, they must all use it through this.
template <class T>
std::atomic<T>& AsAtomic(T& value) {
  static_assert(std::atomic<T>::is_always_lock_free && sizeof(std::atomic<T>) == sizeof(T) &&
                alignof(std::atomic<T>) == alignof(T));
  return reinterpret_cast<std::atomic<T>&>(value);
}

}  // namespace kvs
