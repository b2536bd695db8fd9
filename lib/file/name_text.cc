#include "file/name_text.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "file/text.h"

namespace kvs {
namespace {

std::optional<std::string> FromHex(const std::string& text) {
  if (text.size() % 2 != 0 || !std::ranges::all_of(text, absl::ascii_isxdigit)) return std::nullopt;
  return absl::HexStringToBytes(text);
}

}  // namespace

std::string SaltText(const std::string& salt) { return absl::BytesToHexString(salt); }

Status ParseSalt(const std::string& text, std::string& salt) {
  std::optional<std::string> bytes = FromHex(text);
  if (!bytes || bytes->find('\0') != std::string::npos)
    return Damaged("it is not a name in hexadecimal");
  salt = *std::move(bytes);
  return OkStatus();
}

std::string ContentsText(std::span<const Content> contents) {
  return absl::StrJoin(contents, ",", [](std::string* text, const Content& content) {
    absl::StrAppend(text, content.first, ":", content.count, ":",
                    absl::BytesToHexString(std::string(content.hash.begin(), content.hash.end())));
  });
}

Status ParseContents(const std::string& text, std::vector<Content>& contents) {
  for (const absl::string_view run : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    const std::vector<std::string> fields = absl::StrSplit(run, absl::MaxSplits(':', 2));
    Content& content = contents.emplace_back();
    const std::optional<std::string> hash = FromHex(fields.back());
    if (fields.size() != 3 || !absl::SimpleAtoi(fields[0], &content.first) ||
        !absl::SimpleAtoi(fields[1], &content.count) || !hash ||
        hash->size() != content.hash.size()) {
      return Damaged("%s is not first:count:hash", Quoted({run.data(), run.size()}));
    }
    std::ranges::copy(*hash, content.hash.begin());
  }
  return CheckContents(contents);
}

}  // namespace kvs
