// The names that a sequence was found, loaded or published under. It keeps them, so that one
// tenant's or one adapter's keys cannot be published or saved as everyone's.
#pragma once

#include <memory>
#include <vector>

#include "cache/prompt.h"
#include "core/arithmetic.h"

namespace kvs {

// Copies share their strings. All names start empty.
class SequenceNames {
 public:
  // These names with the prompt's added. An empty name inherits, and one that differs is refused.
  StatusOr<SequenceNames> With(const Prompt& prompt) const;
  // A Prompt of those tokens with these names. It points into this object.
  Prompt Over(std::span<const int32_t> token_ids) const;
  // The same tokens may be appended again, so the contents that begin from `length` on are still
  // inherited, until a prompt gives its own.
  void CutTo(int64_t length) noexcept;
  // Without those of them that a sequence of `length` tokens does not reach.
  SequenceNames Within(int64_t length) const;

 private:
  struct Owned {
    std::array<std::string, kPromptNames> names;
    std::vector<Content> contents;
  };

  std::shared_ptr<const Owned> owned_;
  std::span<const Content> contents_;  // That list, or its start.
  int64_t least_cut_ = kInt64Max;
};

}  // namespace kvs
