// A driver's result with text of its own.
#pragma once

#include <cstdarg>
#include <cstdio>

#include "core/portable.h"
#include "gpu/runtime/driver.h"

namespace kvs::gpu {

// The arguments may not point to the text of an earlier failure.
KVS_PRINTF_LIKE(2, 3)
inline DriverResult Failure(DriverResult::Kind kind, const char* format, ...) {
  thread_local char text[512];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof(text), format, arguments);
  va_end(arguments);
  return {kind, text};
}

}  // namespace kvs::gpu
