// printf into a string.
#pragma once

#include <cstdio>
#include <string>

namespace kvs::emulator {

template <class... Values>
std::string Text(const char* format, Values... values) {
  char text[768];
  std::snprintf(text, sizeof(text), format, values...);
  return text;
}

inline std::string Text(const char* text) { return text; }

}  // namespace kvs::emulator
