#include "command/trace_padding.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "command/failure.h"

namespace kvs::command {
namespace {

constexpr float kHiddenBelow = -1000;  // In a mask that is added to the scores.

// The ends of names, without their separators.
constexpr const char* kMaskNames[] = {"attentionmask", "attnmask", "paddingmask", "padmask",
                                      "keymask",       "kvmask",   "causalmask",  "inputmask",
                                      "tokenmask",     "validmask"};
constexpr const char* kLengthNames[] = {"seqlen",      "seqlength", "sequencelength", "seqlensk",
                                        "kvlen",       "kvlength",  "contextlen",     "cachelength",
                                        "inputlength", "validlen"};

// Without a plural's s, or the d of "mask_4d".
std::string JoinedName(std::vector<std::string> words) {
  if (!words.empty() && words.back() == "d") words.pop_back();
  return std::string(absl::StripSuffix(absl::StrJoin(words, ""), "s"));
}

// Positions count 0, 1 once in each sequence.
bool RestartsInARow(const TensorEntry& tensor, const std::vector<float>& positions) {
  int64_t starts = 0;
  for (size_t at = 1; at < positions.size(); ++at)
    starts += positions[at - 1] == 0 && positions[at] == 1 ? 1 : 0;
  return !tensor.shape.empty() && starts > std::ssize(positions) / tensor.shape.back();
}

bool EndsInOneOf(const std::string& name, std::span<const char* const> endings) {
  return std::ranges::any_of(endings, [&](const char* ending) { return name.ends_with(ending); });
}

// One past the last token that is not marked.
int64_t EndOfUnmarked(const std::vector<bool>& marks) {
  return marks.rend() - std::find(marks.rbegin(), marks.rend(), false);
}

}  // namespace

PaddingHints::PaddingHints(const TraceFile& file, const LayerTensors& layer,
                           const Qkv<TraceShape>& shapes, Padding padding)
    : queries_(shapes[0].tokens),
      keys_(shapes[1]),
      padding_(padding),
      lengths_(keys_.batch, keys_.tokens) {
  if (padding == Padding::kNone) return;
  for (const TensorEntry& tensor : layer.others) {
    if (tensor.begin == tensor.end) continue;
    const std::vector<std::string> words = WordsOf(tensor.name);
    if (std::ranges::count(words, "q") + std::ranges::count(words, "query") > 0) continue;
    const std::string name = JoinedName(words);
    if (const bool offsets = name.find("cuseqlen") != std::string::npos;
        offsets || name.ends_with("positionid")) {
      const std::vector<float> values = file.Read(tensor);
      if (offsets ? values.size() <= 2 : !RestartsInARow(tensor, values)) continue;
      Fail(
          "%s, so several sequences are packed together; save them as a batch, or give --padding "
          "none to read them as one",
          Described(tensor));
    } else if (name == "len" || name == "length" || EndsInOneOf(name, kLengthNames)) {
      AddLengths(tensor, file.Read(tensor));
    } else if (!tensor.shape.empty() && (name == "mask" || EndsInOneOf(name, kMaskNames))) {
      AddMask(tensor, file.Read(tensor), name.ends_with("attentionmask"));
    }
  }
}

void PaddingHints::AddLengths(const TensorEntry& tensor, const std::vector<float>& values) {
  if (values.size() != 1 && std::ssize(values) != keys_.batch) {
    Fail("%s, but the keys have %d sequences; give --padding none to ignore it", Described(tensor),
         keys_.batch);
  }
  for (int64_t sequence = 0; sequence < keys_.batch; ++sequence) {
    // A window's cache has fewer tokens than its sequence.
    const float length = values[sequence % values.size()];
    if (length >= 0 && length < static_cast<float>(lengths_[sequence]))
      lengths_[sequence] = static_cast<int64_t>(length);
  }
}

// Of a mask with a row for each query, the last row shows the real tokens.
void PaddingHints::AddMask(const TensorEntry& tensor, const std::vector<float>& values,
                           bool hides_with_zero) {
  const int64_t width = tensor.shape.back();
  const size_t axes = tensor.shape.size();
  const int64_t first = axes > 1 ? tensor.shape[0] : 1;
  const int64_t items = first == keys_.batch ? first : 1;
  // The first of two axes may be the queries, and the first of three the heads.
  const bool by_query = axes == 2 && (first == width || (first == queries_ && first < width));
  if (first != items && !by_query && axes != 3) {
    Fail(
        "%s, but the keys read as a batch of %d; give --head-dim if their last axis joins heads, "
        "save the mask as [batch, tokens], or give --padding none",
        Described(tensor), keys_.batch);
  }
  const int64_t kept = std::min(width, keys_.tokens);  // A window's cache holds the last.
  const auto row = [&](int64_t sequence) {
    return std::span(values).first((sequence % items + 1) * (values.size() / items)).last(kept);
  };
  bool additive = false;
  bool uniform = true;
  for (int64_t item = 0; item < items; ++item) {
    for (const float value : row(item)) {
      additive |= value < 0;
      uniform &= (value == 0) == (row(0)[0] == 0);
    }
  }
  if (uniform && !additive) return;
  if (!additive && !hides_with_zero && padding_ == Padding::kFind) {
    Fail(
        "%s, and which tokens it hides is ambiguous; give --padding 0 or --padding 1 for the value "
        "that marks padding, or --padding none",
        Described(tensor));
  }
  masks_.push_back({Described(tensor), Hidden(keys_.batch)});
  Hidden& hidden = masks_.back().hidden;
  for (int64_t sequence = 0; sequence < keys_.batch; ++sequence) {
    for (const float value : row(sequence))
      hidden[sequence].push_back(additive ? value < kHiddenBelow
                                          : (value != 0) == (padding_ == Padding::kOne));
  }
}

RealTokens PaddingHints::Find(int64_t sequence, const std::vector<bool>& blank_queries,
                              std::vector<bool> blank_keys) const {
  if (padding_ == Padding::kNone) blank_keys.assign(blank_keys.size(), false);
  std::vector<bool> hidden = blank_keys;
  for (const Mask& mask : masks_) {
    const std::vector<bool>& row = mask.hidden[sequence];
    for (size_t token = 0; token < row.size(); ++token) hidden[token] = hidden[token] || row[token];
  }
  // A length that counts just the tokens that are left does not count padding on the left.
  const int64_t length = lengths_[sequence];
  blank_keys.resize(std::ranges::count(hidden, false) == length ? EndOfUnmarked(hidden) : length);
  // No query belongs to the unused slots at the end, but padding under a mask has its queries.
  const int64_t end = EndOfUnmarked(blank_keys);
  for (const Mask& mask : masks_) {
    const std::vector<bool>& row = mask.hidden[sequence];
    if (std::ssize(row) < end && std::ranges::count(row, true) > 0) {
      Fail(
          "%s, but the keys have %d tokens, so which it hides is ambiguous; save a mask of every "
          "token, or give --padding none",
          mask.described, end);
    }
  }
  int64_t queries = std::ssize(blank_queries);
  if (end < keys_.tokens && queries < keys_.tokens) queries = EndOfUnmarked(blank_queries);
  const int64_t first_query = std::max<int64_t>(end - queries, 0);
  RealTokens real;
  for (int64_t token = 0; token < end; ++token) {
    if (hidden[token]) continue;
    real.keys.push_back(token);
    if (token >= first_query) real.queries.push_back(token - first_query);
  }
  return real;
}

}  // namespace kvs::command
