// The names that a sequence was found, loaded or published under. It keeps them, so that one
// tenant's or one adapter's keys cannot be published or saved as everyone's.
#pragma once

#include <memory>
#include <vector>

#include "cache/prompt.h"

namespace kvs {

// Copies share their strings. All names start empty.
class SequenceNames {
 public:
  // These names with the prompt's added. An empty name inherits, and one that differs is refused.
  StatusOr<SequenceNames> With(const Prompt& prompt) const;
  // A Prompt of those tokens with these names. It points into this object.
  Prompt Over(std::span<const int32_t> token_ids) const;
  // Forgets the contents that begin from `length` on, and at 0 the names too.
  void CutTo(int64_t length) noexcept;

 private:
  struct Owned {
    std::array<std::string, kPromptNames> names;
    std::vector<Content> contents;
  };

  std::shared_ptr<const Owned> owned_;
  std::span<const Content> contents_;  // The start of that list which truncation has left.
};

}  // namespace kvs
