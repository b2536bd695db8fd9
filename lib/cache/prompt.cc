#include "cache/prompt.h"

#include "cache/layer.h"

namespace kvs {

Status CheckContents(std::span<const Content> contents) {
  int64_t end = 0;
  for (size_t index = 0; index < contents.size(); ++index) {
    const Content& content = contents[index];
    if (content.first < end || content.first > kMaxTokens) {
      return Invalid(
          "contents[%d].first is %d; it must be %d to %d, to keep the runs in order and apart",
          index, content.first, end, kMaxTokens);
    }
    if (content.count < 1 || content.count > kMaxTokens)
      return Invalid("contents[%d].count is %d; it must be 1 to %d", index, content.count,
                     kMaxTokens);
    end = content.first + content.count;
  }
  return OkStatus();
}

void PromptKeys::Begin(const void* parent) {
  const auto address = reinterpret_cast<uintptr_t>(parent);
  key_.clear();
  Add(&address, 1);
}

const std::string& PromptKeys::OfNames() {
  Begin(nullptr);
  for (const std::string_view name : prompt_.names) key_.append(name).push_back('\0');
  return key_;
}

const std::string& PromptKeys::OfRun(const void* parent, int64_t begin, int64_t end) {
  Begin(parent);
  key_.push_back(static_cast<char>(end - begin));
  Add(&prompt_.token_ids[begin], end - begin);
  const std::span<const Content> contents = prompt_.contents;
  while (content_ > 0 && contents[content_ - 1].first >= begin) --content_;
  while (content_ < contents.size() && contents[content_].first < begin) ++content_;
  for (size_t at = content_; at < contents.size() && contents[at].first < end; ++at)
    Add(&contents[at], 1);
  return key_;
}

}  // namespace kvs
