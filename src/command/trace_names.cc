#include "command/trace_names.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "command/failure.h"
#include "command/trace_file.h"

namespace kvs::command {
namespace {

constexpr size_t kStackedAxes = 5;  // [layers, batch, heads and tokens, dim]
constexpr int64_t kMostStackedLayers = 1 << 14;

// The last two are those of Meta's code and of llama.cpp.
constexpr const char* kRoleWords[3][5] = {{"q", "query", "queries", "xq", "qcur"},
                                          {"k", "key", "keys", "xk", "kcur"},
                                          {"v", "value", "values", "xv", "vcur"}};
constexpr const char* kScaleWords[] = {"scale", "scales", "descale", "inv", "scaling", "factor"};
// A name that ends in one of these, or in a scale's, is only about Q, K or V.
constexpr const char* kAboutWords[] = {"mask", "weight", "bias", "grad", "positions"};

using Numbers = std::vector<int64_t>;
using Entries = std::vector<const TensorEntry*>;

struct Candidate {
  const TensorEntry* tensor;
  int role;
  std::string stem;  // The name without the word for its role.
  Numbers numbers;
};
using Candidates = std::vector<Candidate>;

bool IsOneOf(const std::string& word, std::span<const char* const> list) {
  return std::ranges::find(list, word) != list.end();
}

std::vector<std::string> SplitName(const std::string& name, bool (*belongs)(unsigned char)) {
  std::string spaced;
  char before = ' ';
  for (const char letter : name) {
    if (absl::ascii_islower(before) && absl::ascii_isupper(letter)) spaced += ' ';
    spaced += belongs(letter) ? absl::ascii_tolower(letter) : ' ';
    before = letter;
  }
  return absl::StrSplit(spaced, ' ', absl::SkipEmpty());
}

Numbers NumbersIn(const std::string& name) {
  Numbers numbers;
  for (const std::string& digits : SplitName(name, absl::ascii_isdigit)) {
    if (int64_t number = 0; absl::SimpleAtoi(digits, &number)) numbers.push_back(number);
  }
  if (name.ends_with("_2d") || name.ends_with("_4d")) numbers.pop_back();  // It counts axes.
  return numbers;
}

// The last word that names a role, as in "past_key_values.0.key"; but "q_values" are queries.
std::optional<Candidate> RoleAmong(std::vector<std::string> words, const TensorEntry& tensor) {
  std::optional<std::pair<size_t, int>> found;
  for (size_t at = 0; at < words.size(); ++at) {
    if (found && found->first + 1 == at && words[found->first].size() == 1 && words[at] == "values")
      continue;
    for (int role = 0; role < 3; ++role) {
      if (IsOneOf(words[at], kRoleWords[role])) found = {at, role};
    }
  }
  if (!found) return std::nullopt;
  words[found->first].clear();
  return Candidate{&tensor, found->second, absl::StrJoin(words, " "), NumbersIn(tensor.name)};
}

Entries WithRole(const Candidates& candidates, int role) {
  Entries found;
  for (const Candidate& candidate : candidates) {
    if (candidate.role == role) found.push_back(candidate.tensor);
  }
  return found;
}

size_t CountRoles(const Candidates& candidates) {
  std::set<int> roles;
  for (const Candidate& candidate : candidates) roles.insert(candidate.role);
  return roles.size();
}

// `in_word` says which characters make up a word.
Candidates NamedLikeQkv(const std::vector<TensorEntry>& tensors, bool (*in_word)(unsigned char)) {
  Candidates found;
  Qkv<bool> has_floats{};
  for (const TensorEntry& tensor : tensors) {
    const std::optional<Candidate> candidate = RoleAmong(SplitName(tensor.name, in_word), tensor);
    if (!candidate || tensor.shape.size() < 2) continue;
    const std::string last = WordsOf(tensor.name).back();
    if (IsOneOf(last, kScaleWords) || IsOneOf(last, kAboutWords)) continue;
    found.push_back(*candidate);
    has_floats[candidate->role] |= HoldsFloats(tensor);
  }
  std::erase_if(found, [&](const Candidate& candidate) {
    return has_floats[candidate.role] && !HoldsFloats(*candidate.tensor);
  });
  return found;
}

// A * in a pattern stands for a layer's number.
Candidates Matching(const std::vector<TensorEntry>& tensors,
                    std::span<const std::string> patterns) {
  Candidates found;
  for (int role = 0; role < 3; ++role) {
    const std::vector<std::string> ends = absl::StrSplit(patterns[role], absl::MaxSplits('*', 1));
    for (const TensorEntry& tensor : tensors) {
      absl::string_view middle = tensor.name;
      int64_t number = 0;
      if (tensor.name == patterns[role]) {
        found.push_back({&tensor, role, "", {}});
      } else if (ends.size() == 2 && absl::ConsumePrefix(&middle, ends[0]) &&
                 absl::ConsumeSuffix(&middle, ends[1]) && absl::SimpleAtoi(middle, &number)) {
        found.push_back({&tensor, role, "", {number}});
      }
    }
  }
  return found;
}

std::string NameList(const Entries& tensors) {
  constexpr size_t kMostListed = 8;
  std::vector<std::string> names;
  for (const TensorEntry* tensor : std::span(tensors).first(std::min(tensors.size(), kMostListed)))
    names.push_back(Quoted(tensor->name, 80));
  if (tensors.size() > kMostListed) names.emplace_back("...");
  return names.empty() ? "none" : absl::StrJoin(names, ", ");
}

Candidates FindCandidates(const std::vector<TensorEntry>& tensors, const Options& options) {
  const bool given = !options.tensors.empty();
  Candidates found =
      given ? Matching(tensors, options.tensors) : NamedLikeQkv(tensors, absl::ascii_isalnum);
  // "v2" is more often a version than a layer's values, so it counts only now.
  if (!given && CountRoles(found) < 3) found = NamedLikeQkv(tensors, absl::ascii_isalpha);
  for (int role = 0; role < 3; ++role) {
    if (!WithRole(found, role).empty()) continue;
    Entries all;
    for (const TensorEntry& tensor : tensors) all.push_back(&tensor);
    Fail("it has no tensor %s for the %s; it has %s; choose with --tensors Q,K,V",
         Quoted(given ? options.tensors[role] : kRoleWords[role][0]), kRoleWords[role][2],
         NameList(all));
  }
  return found;
}

[[noreturn]] void FailOnRivals(const Candidates& candidates) {
  int role = 0;
  while (WithRole(candidates, role).size() < 2) ++role;
  Fail(
      "which tensor holds the %s is ambiguous: %s; choose with --tensors Q,K,V, in which * stands "
      "for a layer's number",
      kRoleWords[role][2], NameList(WithRole(candidates, role)));
}

// Of a layer's rivals, three that are named alike win, unless another two are named alike too.
Qkv<TensorEntry> ChooseQkv(const Candidates& candidates) {
  std::map<std::string, Candidates> by_stem;
  for (const Candidate& candidate : candidates) by_stem[candidate.stem].push_back(candidate);
  std::erase_if(by_stem, [](const auto& stem) { return stem.second.size() == 1; });
  const bool one_set = candidates.size() > 3 && by_stem.size() == 1;
  const Candidates& chosen = one_set ? by_stem.begin()->second : candidates;
  if (chosen.size() != 3 || CountRoles(chosen) != 3) FailOnRivals(candidates);
  return {*WithRole(chosen, 0)[0], *WithRole(chosen, 1)[0], *WithRole(chosen, 2)[0]};
}

std::optional<TensorEntry> ScaleOf(const LayerTensors& layer, int role) {
  if (!HoldsFp8(layer.qkv[role])) return std::nullopt;
  Entries found;
  for (const TensorEntry& tensor : layer.others) {
    const std::vector<std::string> words = WordsOf(tensor.name);
    if (words.empty() || !IsOneOf(words.back(), kScaleWords)) continue;
    const std::optional<Candidate> named = RoleAmong(words, tensor);
    if (named ? named->role == role : role > 0 && std::ranges::count(words, "kv") > 0)
      found.push_back(&tensor);
  }
  if (found.size() > 1) {
    Fail("which tensor scales %s is ambiguous: %s; save only the one that multiplies it",
         Quoted(layer.qkv[role].name, 80), NameList(found));
  }
  return found.empty() ? std::nullopt : std::optional(*found[0]);
}

TensorEntry SliceOf(TensorEntry tensor, int64_t index) {
  const int64_t bytes = (tensor.end - tensor.begin) / tensor.shape[0];
  tensor.name += Formatted("[%d]", index);
  tensor.shape.erase(tensor.shape.begin());
  tensor.begin += index * bytes;
  tensor.end = tensor.begin + bytes;
  return tensor;
}

// Adds the layer, or each layer of tensors that stack them.
void AddLayers(LayerTensors layer, std::vector<LayerTensors>& layers) {
  for (int role = 0; role < 3; ++role) {
    if (!HoldsFloats(layer.qkv[role])) {
      Fail("%s; it must be F32, F16, BF16 or F64, or fp8 that is saved as such and not as bytes",
           Described(layer.qkv[role]));
    }
    CheckStorage(layer.qkv[role]);
    layer.scales[role] = ScaleOf(layer, role);
  }
  const int64_t count = layer.qkv[0].shape.empty() ? 0 : layer.qkv[0].shape[0];
  const auto stacks = [&](const TensorEntry& tensor) {
    return tensor.shape.size() == kStackedAxes && tensor.shape[0] == count;
  };
  if (count == 0 || count > kMostStackedLayers || !std::ranges::all_of(layer.qkv, stacks)) {
    layers.push_back(std::move(layer));
    return;
  }
  for (int64_t index = 0; index < count; ++index) {
    LayerTensors& slice = layers.emplace_back(layer);
    slice.number.push_back(index);
    for (TensorEntry& tensor : slice.qkv) tensor = SliceOf(tensor, index);
    for (std::optional<TensorEntry>& scale : slice.scales) {
      if (scale && !scale->shape.empty() && scale->shape[0] == count)
        scale = SliceOf(*scale, index);
    }
  }
}

// Drops those that every layer has, such as the 2 of "gpt2.h.0.q".
void DropCommonNumbers(std::vector<LayerTensors>& layers) {
  const Numbers first = layers[0].number;
  for (int64_t at = std::ssize(first) - 1; at >= 0; --at) {
    const auto shares = [&](const LayerTensors& layer) {
      return at < std::ssize(layer.number) && layer.number[at] == first[at];
    };
    if (!std::ranges::all_of(layers, shares)) continue;
    for (LayerTensors& layer : layers) layer.number.erase(layer.number.begin() + at);
  }
}

}  // namespace

std::vector<std::string> WordsOf(const std::string& name) {
  return SplitName(name, absl::ascii_isalpha);
}

FoundLayers FindLayers(const std::vector<TensorEntry>& tensors, const Options& options) {
  const Candidates candidates = FindCandidates(tensors, options);
  const bool alone = candidates.size() == 3;  // Then their numbers need not agree.
  std::map<Numbers, Candidates> groups;
  for (const Candidate& candidate : candidates)
    groups[alone ? Numbers() : candidate.numbers].push_back(candidate);
  std::map<Numbers, std::vector<TensorEntry>> numbered;
  for (const TensorEntry& tensor : tensors) numbered[NumbersIn(tensor.name)].push_back(tensor);

  FoundLayers found;
  Entries left_out;
  for (const auto& [numbers, group] : groups) {
    if (CountRoles(group) < 3) {
      for (const Candidate& candidate : group) left_out.push_back(candidate.tensor);
      continue;
    }
    if (numbers.empty() && groups.size() > 1) FailOnRivals(candidates);
    LayerTensors layer{numbers, ChooseQkv(group), {}, numbered[{}]};
    // "batch0.attention_mask" is also of "batch0.layer3.k".
    for (Numbers own = NumbersIn(layer.qkv[1].name); !own.empty(); own.pop_back())
      layer.others.insert(layer.others.end(), numbered[own].begin(), numbered[own].end());
    AddLayers(std::move(layer), found.layers);
  }
  if (found.layers.empty()) FailOnRivals(candidates);
  DropCommonNumbers(found.layers);
  if (!left_out.empty())
    found.note = "left out, since their layers lack queries, keys or values: " + NameList(left_out);
  return found;
}

}  // namespace kvs::command
