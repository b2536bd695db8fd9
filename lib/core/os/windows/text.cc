#include "core/os/windows/text.h"

#include <array>

#include "core/os/file_parts.h"

namespace kvs::os {

std::wstring Wide(std::string_view text) {
  const auto size = static_cast<int>(text.size());
  std::wstring wide(size, L'\0');
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), size, wide.data(), size));
  return wide;
}

std::string Narrow(std::wstring_view text) {
  const auto size = static_cast<int>(text.size());
  std::string narrow(3 * text.size(), '\0');
  narrow.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), size, narrow.data(), 3 * size, nullptr,
                                    nullptr));
  return narrow;
}

std::string ErrorText(DWORD error) {
  std::array<wchar_t, 512> buffer{};
  const DWORD length = FormatMessageW(
      FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS | FORMAT_MESSAGE_MAX_WIDTH_MASK,
      nullptr, error, 0, buffer.data(), buffer.size(), nullptr);
  const std::wstring_view text(buffer.data(), length);
  // The number can be looked up, whatever the language of the words.
  return Formatted("%s (Windows error %d)",
                   Narrow(text.substr(0, text.find_last_not_of(L" .") + 1)), error);
}

StatusOr<std::wstring> SystemPath(std::string_view path) {
  const std::wstring wide = Wide(path);
  if (Narrow(wide) != path) return Invalid("its path is not UTF-8");
  const std::wstring full = FilledText([&](wchar_t* text, DWORD size) {
    return GetFullPathNameW(wide.c_str(), size, text, nullptr);
  });
  if (full.empty()) return Invalid("its path is not valid: %s", ErrorText(GetLastError()));
  if (full.starts_with(LR"(\\?\)")) return full;
  // NUL, CON and the like come out in this form too.
  if (full.starts_with(LR"(\\.\)")) return NotRegular(false);
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC)" + full.substr(1) : LR"(\\?\)" + full;
}

}  // namespace kvs::os
