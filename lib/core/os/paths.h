// Paths are UTF-8 text everywhere, but on Windows std::filesystem takes text in the legacy code
// page.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace kvs::os {

inline std::filesystem::path PathOf(std::string_view text) {
  return std::u8string(text.begin(), text.end());
}

inline std::string TextOf(const std::filesystem::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

}  // namespace kvs::os
