// Windows speaks UTF-16, and kvsift UTF-8.
#pragma once

#include <windows.h>

#include <string>
#include <string_view>

#include "core/status.h"

namespace kvs::os {

// These two replace what is not valid with U+FFFD.
std::wstring Wide(std::string_view text);
std::string Narrow(std::wstring_view text);

// The system's words for a result of GetLastError().
std::string ErrorText(DWORD error);

// An absolute path in the form that has no limit of 260 characters. Devices are refused.
StatusOr<std::wstring> SystemPath(std::string_view path);

// The text that fill(buffer, size) writes, given enough room; empty if it fails. It must return the
// text's length, or at least `size` if that is too small.
template <class Fill>
std::wstring FilledText(Fill fill) {
  for (std::wstring text(MAX_PATH, L'\0');; text.resize(2 * text.size())) {
    const DWORD length = fill(text.data(), static_cast<DWORD>(text.size()));
    if (length < text.size()) return text.substr(0, length);
  }
}

}  // namespace kvs::os
