#include "cache/sequence_names.h"

#include <algorithm>

namespace kvs {
namespace {

// Both lists are in order. A run that both have is kept once.
StatusOr<std::vector<Content>> JoinContents(std::span<const Content> kept,
                                            std::span<const Content> given) {
  std::vector<Content> joined;
  std::ranges::merge(kept, given, std::back_inserter(joined), {}, &Content::first, &Content::first);
  joined.erase(std::unique(joined.begin(), joined.end()), joined.end());
  const auto clash = std::ranges::adjacent_find(
      joined, [](const Content& a, const Content& b) { return a.first + a.count > b.first; });
  if (clash == joined.end()) return joined;
  return FailedPrecondition(
      "contents differs at position %d from what the sequence was found, loaded or published with",
      clash[1].first);
}

}  // namespace

StatusOr<SequenceNames> SequenceNames::With(const Prompt& prompt) const {
  Prompt merged = Over({});
  const auto kept = merged.names;
  for (size_t field = 0; field < kPromptNames; ++field) {
    const std::string_view given = prompt.names[field];
    if (kept[field].empty()) merged.names[field] = given;
    if (given.empty() || given == merged.names[field]) continue;
    // The message quotes neither name, since a salt may be another tenant's secret.
    return FailedPrecondition(
        "%s differs from the one that the sequence was found, loaded or published under; give that "
        "one, or leave it out",
        kPromptFields[field]);
  }
  if (merged.names == kept && prompt.contents.empty()) return *this;

  auto owned = std::make_shared<Owned>();
  std::ranges::copy(merged.names, owned->names.begin());
  const bool inherits = prompt.contents.empty();
  KVS_ASSIGN(owned->contents,
             JoinContents(inherits ? contents_ : Within(0).contents_, prompt.contents));
  SequenceNames names;
  if (inherits) names.least_cut_ = least_cut_;
  names.contents_ = owned->contents;
  names.owned_ = std::move(owned);
  return names;
}

Prompt SequenceNames::Over(std::span<const int32_t> token_ids) const {
  Prompt prompt{token_ids, {}, contents_};
  if (owned_ != nullptr) std::ranges::copy(owned_->names, prompt.names.begin());
  return prompt;
}

void SequenceNames::CutTo(int64_t length) noexcept { least_cut_ = std::min(least_cut_, length); }

SequenceNames SequenceNames::Within(int64_t length) const {
  SequenceNames names = *this;
  const int64_t end = std::max(length, least_cut_);
  names.contents_ = {contents_.begin(),
                     std::ranges::lower_bound(contents_, end, {}, &Content::first)};
  return names;
}

}  // namespace kvs
