// Messages about files, whose text cannot be trusted.
#pragma once

#include <string>
#include <string_view>

#include "absl/strings/escaping.h"
#include "core/status.h"

namespace kvs {

template <class... Args>
Status Damaged(const absl::FormatSpec<Args...>& format, const Args&... args) {
  return absl::DataLossError(Formatted(format, args...));
}

// In quotes and printable ASCII, and cut short if it is long.
inline std::string Quoted(std::string_view text, size_t longest = 200) {
  const absl::string_view start(text.data(), std::min(text.size(), longest));
  return Formatted("\"%s\"%s", absl::CHexEscape(start), text.size() > longest ? "..." : "");
}

// Puts `subject` before an error's message.
inline Status About(const std::string& subject, const Status& status) {
  if (status.ok()) return status;
  return {status.code(), subject + ": " + std::string(status.message())};
}

}  // namespace kvs
