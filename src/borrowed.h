// Views of the caller's arrays and strings in host memory.
#pragma once

#include <cstring>
#include <span>
#include <string_view>

#include "barrier.h"

namespace kvs {

template <class T>
StatusOr<std::span<T>> ArrayOf(T* items, const char* name, int64_t count, const char* count_name,
                               int64_t most) {
  KVS_TRY(CheckRange(count_name, count, 0, most));
  if (count > 0 && items == nullptr)
    return Invalid("%s is null, but %s is %d", name, count_name, count);
  return std::span(items, count);
}

// Null gives an empty span. The code that uses it checks the count.
template <class Float>
StatusOr<std::span<Float>> DivisorsOf(Float* divisors, int64_t count) {
  if (divisors != nullptr && count == 0)
    return Invalid("divisors is given, but divisor_count is 0");
  return ArrayOf(divisors, "divisors", count, "divisor_count", kInt64Max / sizeof(float));
}

inline Status CheckPath(const char* path) {
  KVS_TRY(NotNull(path, "path"));
  return *path != '\0' ? OkStatus() : Invalid("path is empty");
}

// Null is empty.
inline StatusOr<std::string_view> TextOf(const char* text, const char* name, size_t longest) {
  const std::string_view view(text == nullptr ? "" : text,
                              text == nullptr ? 0 : strnlen(text, longest + 1));
  if (view.size() <= longest) return view;
  return Invalid("%s is too long; it may have at most %d bytes", name, longest);
}

}  // namespace kvs
