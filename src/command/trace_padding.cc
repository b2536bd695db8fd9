#include "command/trace_padding.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "command/failure.h"

namespace kvs::command {
namespace {

constexpr float kHiddenBelow = -1000;  // In a mask that is added to the scores.

// The ends of names, without their separators.
constexpr const char* kMaskNames[] = {"attentionmask", "attnmask", "paddingmask", "padmask",
                                      "keymask",       "kvmask",   "causalmask"};
constexpr const char* kLengthNames[] = {"seqlens",     "seqlen",       "seqlengths", "seqlength",
                                        "kvlens",      "kvlengths",    "kvlen",      "contextlens",
                                        "cachelength", "cachelengths", "seqlensk"};

bool EndsInOneOf(const std::string& name, std::span<const char* const> endings) {
  return std::ranges::any_of(endings, [&](const char* ending) { return name.ends_with(ending); });
}

// One past the last token that is not marked.
int64_t EndOfUnmarked(const std::vector<bool>& marks) {
  return marks.rend() - std::find(marks.rbegin(), marks.rend(), false);
}

}  // namespace

PaddingHints::PaddingHints(const TraceFile& file, const LayerTensors& layer, const TraceShape& keys,
                           Padding padding)
    : keys_(keys), padding_(padding), lengths_(keys.batch, keys.tokens) {
  if (padding == Padding::kNone) return;
  for (const TensorEntry& tensor : layer.others) {
    if (tensor.begin == tensor.end) continue;
    const std::vector<std::string> words = WordsOf(tensor.name);
    if (std::ranges::count(words, "q") + std::ranges::count(words, "query") > 0) continue;
    const std::string name = absl::StrJoin(words, "");
    if (name.find("cuseqlens") != std::string::npos) {
      if (file.Read(tensor).size() <= 2) continue;
      Fail(
          "%s, so several sequences are packed together; save them as a batch, or give --padding "
          "none to read them as one",
          Described(tensor));
    } else if (name == "lengths" || name == "length" || EndsInOneOf(name, kLengthNames)) {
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
  const int64_t items = tensor.shape.size() > 1 && tensor.shape[0] == keys_.batch ? keys_.batch : 1;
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
  Hidden& hidden = masks_.emplace_back(keys_.batch);
  for (int64_t sequence = 0; sequence < keys_.batch; ++sequence) {
    for (const float value : row(sequence))
      hidden[sequence].push_back(additive ? value < kHiddenBelow
                                          : (value != 0) == (padding_ == Padding::kOne));
  }
}

RealTokens PaddingHints::Find(int64_t sequence, const std::vector<bool>& blank_queries,
                              std::vector<bool> blank_keys) const {
  std::vector<bool> hidden = std::move(blank_keys);
  if (padding_ == Padding::kNone) hidden.assign(hidden.size(), false);
  hidden.resize(lengths_[sequence]);
  // No query belongs to the unused slots at the end, but padding under a mask has its queries.
  const int64_t end = EndOfUnmarked(hidden);
  for (const Hidden& mask : masks_) {
    if (std::ssize(mask[sequence]) < end) continue;  // It is of other tokens.
    for (int64_t token = 0; token < end; ++token)
      hidden[token] = hidden[token] || mask[sequence][token];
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
