// A prompt's identity (tokens, names and contents), and its hash-table keys in the prefix store.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "core/status.h"

namespace kvs {

inline constexpr int64_t kMaxNameBytes = 65536;

enum PromptName : size_t { kModelName, kAdapterName, kSaltName, kPromptNames };
inline constexpr const char* kPromptFields[kPromptNames] = {"model", "adapter", "salt"};

// Laid out as kvs_content.
struct Content {
  bool operator==(const Content&) const = default;

  int64_t first;
  int64_t count;
  std::array<uint8_t, 32> hash;
};

struct Prompt {
  int64_t length() const { return std::ssize(token_ids); }

  std::span<const int32_t> token_ids;
  std::array<std::string_view, kPromptNames> names;
  std::span<const Content> contents;
};

Status CheckContents(std::span<const Content> contents);

// Keys hold the whole data, not a hash, so none collide. Each is valid until the next is made.
class PromptKeys {
 public:
  explicit PromptKeys(const Prompt& prompt) : prompt_(prompt) {}

  const std::string& OfNames();
  // Tokens `[begin, end)`, which are at most a page's, with the contents that begin among them.
  const std::string& OfRun(const void* parent, int64_t begin, int64_t end);

 private:
  template <class T>
  void Add(const T* values, int64_t count) {
    key_.append(reinterpret_cast<const char*>(values), count * sizeof(T));
  }
  void Begin(const void* parent);

  const Prompt& prompt_;
  std::string key_;
  size_t content_ = 0;  // Index of the first content that begins in or after the last run.
};

}  // namespace kvs
