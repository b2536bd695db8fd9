#include "command/trace_shape.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "command/failure.h"

namespace kvs::command {
namespace {

// If both layouts fit, the one that implies more heads than this is rejected.
constexpr int64_t kMostLikelyHeads = 256;
// A single head wider than this is probably several heads flattened together.
constexpr int64_t kLargestLikelyHead = 256;

constexpr const char* kRoleWords[3][3] = {
    {"q", "query", "queries"}, {"k", "key", "keys"}, {"v", "value", "values"}};

bool NamesRole(const std::string& name, int role) {
  const std::vector<std::string> words =
      absl::StrSplit(absl::AsciiStrToLower(name), absl::ByAnyChar("._-/: "));
  return std::ranges::find_first_of(words, kRoleWords[role]) != words.end();
}

std::string NameList(const std::vector<TensorEntry>& tensors) {
  constexpr size_t kMostListed = 8;
  std::vector<std::string> names;
  for (const TensorEntry& tensor : std::span(tensors).first(std::min(tensors.size(), kMostListed)))
    names.push_back(Quoted(tensor.name, 80));
  if (tensors.size() > kMostListed) names.emplace_back("...");
  return names.empty() ? "none" : absl::StrJoin(names, ", ");
}

TraceShape ShapeAs(const TensorEntry& tensor, Layout layout, bool joined, int64_t head_dim) {
  std::vector<int64_t> sizes = tensor.shape;
  if (joined) {
    sizes.back() /= head_dim;
    sizes.push_back(head_dim);
  }
  if (sizes.size() == 2) return {1, sizes[0], 1, sizes[1]};
  if (sizes.size() == 3) sizes.insert(sizes.begin(), 1);
  if (layout == Layout::kHeadMajor) std::swap(sizes[1], sizes[2]);
  return {sizes[0], sizes[1], sizes[2], sizes[3]};
}

// Says why attention cannot have these shapes, or nothing.
std::string ShapeError(const Qkv<TraceShape>& shapes) {
  const auto& [q, k, v] = shapes;
  if (q.batch != k.batch || k.batch != v.batch) return "the batch sizes differ";
  if (k.tokens != v.tokens || k.heads != v.heads) return "K and V differ in tokens or heads";
  if (q.dim != k.dim)
    return "Q and K differ in head size (if the last axis joins heads, give --head-dim)";
  if (q.heads % k.heads != 0)
    return absl::StrFormat("%d query heads are no multiple of %d KV heads", q.heads, k.heads);
  if (q.tokens > k.tokens)
    return absl::StrFormat("%d queries are more than %d keys", q.tokens, k.tokens);
  return "";
}

TraceReading ChooseLayout(const TraceReading& by_token, const TraceReading& by_head,
                          const std::string& subject) {
  const std::string token_misfit = ShapeError(by_token.shapes);
  const std::string head_misfit = ShapeError(by_head.shapes);
  if (!token_misfit.empty() && token_misfit == head_misfit) Fail("%s: %s", subject, token_misfit);
  if (!token_misfit.empty() && !head_misfit.empty())
    Fail("%s: as token-major, %s; as head-major, %s", subject, token_misfit, head_misfit);
  if (token_misfit.empty() != head_misfit.empty()) return token_misfit.empty() ? by_token : by_head;
  const bool token_likely = by_token.shapes[0].heads <= kMostLikelyHeads;
  const bool head_likely = by_head.shapes[0].heads <= kMostLikelyHeads;
  if (token_likely != head_likely) return token_likely ? by_token : by_head;
  const TraceShape& k = by_token.shapes[1];
  Fail(
      "%s: the layout is ambiguous; give --layout token-major if K has %d tokens of %d heads, or "
      "--layout head-major if it has %d heads of %d tokens",
      subject, k.tokens, k.heads, k.tokens, k.heads);
}

}  // namespace

Qkv<TensorEntry> FindQkv(const std::vector<TensorEntry>& tensors, const Options& options) {
  Qkv<TensorEntry> chosen;
  for (int role = 0; role < 3; ++role) {
    std::vector<TensorEntry> found;
    std::ranges::copy_if(tensors, std::back_inserter(found), [&](const TensorEntry& tensor) {
      return options.tensors.empty() ? tensor.shape.size() > 1 && NamesRole(tensor.name, role)
                                     : tensor.name == options.tensors[role];
    });
    if (found.size() > 1) {
      Fail("which tensor holds the %s is ambiguous: %s; choose with --tensors Q,K,V",
           kRoleWords[role][2], NameList(found));
    }
    if (found.empty()) {
      Fail("it has no tensor %s for the %s; it has %s; choose with --tensors Q,K,V",
           Quoted(options.tensors.empty() ? kRoleWords[role][0] : options.tensors[role]),
           kRoleWords[role][2], NameList(tensors));
    }
    chosen[role] = found[0];
  }
  return chosen;
}

TraceReading ReadAxes(const Qkv<TensorEntry>& tensors, const Options& options) {
  std::vector<std::string> parts;
  bool joined = false;
  bool has_heads_axis = false;
  for (const TensorEntry& tensor : tensors) {
    parts.push_back(Quoted(tensor.name, 80) + " is " + TypeAndShape(tensor));
    if (tensor.shape.size() < 2 || tensor.shape.size() > 4 || tensor.begin == tensor.end)
      Fail("%s, but must have 2 to 4 axes, none of them empty", parts.back());
    joined |= options.head_dim > 0 && tensor.shape.back() != options.head_dim;
    has_heads_axis |= tensor.shape.size() > 2;
  }
  const std::string subject = absl::StrJoin(parts, ", ");
  TraceReading by_token{Layout::kTokenMajor, {}};
  TraceReading by_head{Layout::kHeadMajor, {}};
  for (int role = 0; role < 3; ++role) {
    const TensorEntry& tensor = tensors[role];
    if (joined && (tensor.shape.size() > 3 || tensor.shape.back() % options.head_dim != 0))
      Fail("%s, which is not heads of --head-dim %d, joined", parts[role], options.head_dim);
    by_token.shapes[role] = ShapeAs(tensor, Layout::kTokenMajor, joined, options.head_dim);
    by_head.shapes[role] = ShapeAs(tensor, Layout::kHeadMajor, joined, options.head_dim);
  }
  const std::optional<Layout> known =
      joined || !has_heads_axis ? Layout::kTokenMajor : options.layout;
  const TraceReading reading = !known ? ChooseLayout(by_token, by_head, subject)
                               : known == Layout::kHeadMajor ? by_head
                                                             : by_token;
  if (const std::string misfit = ShapeError(reading.shapes); !misfit.empty())
    Fail("%s: as %s, %s", subject, NameOf(reading.layout), misfit);
  const TraceShape& q = reading.shapes[0];
  if (options.head_dim == 0 && tensors[0].shape.size() < 4 && q.heads == 1 &&
      q.dim > kLargestLikelyHead) {
    Fail("%s: the last axis is ambiguous, as one head or several joined; give --head-dim", subject);
  }
  return reading;
}

}  // namespace kvs::command
