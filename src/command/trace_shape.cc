#include "command/trace_shape.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "command/failure.h"
#include "command/trace_file.h"

namespace kvs::command {
namespace {

// Of several layouts that fit, one that implies more heads or sequences than this is rejected.
constexpr int64_t kMostLikelyCount = 256;
// A head wider than this may well be several heads flattened together.
constexpr int64_t kLargestLikelyHead = 256;

// `joined_heads` is 0 unless the last axis holds several.
TraceShape ShapeAs(const TensorEntry& tensor, Layout layout, int64_t joined_heads) {
  std::vector<int64_t> sizes = tensor.shape;
  if (joined_heads > 0) {
    sizes.back() /= joined_heads;
    sizes.insert(sizes.end() - 1, joined_heads);
  }
  if (sizes.size() == 2) return {1, sizes[0], 1, sizes[1]};
  if (sizes.size() == 3) sizes.insert(sizes.begin() + (layout == Layout::kTokensFirst ? 1 : 0), 1);
  if (layout == Layout::kHeadMajor) std::swap(sizes[1], sizes[2]);
  if (layout == Layout::kTokensFirst) std::swap(sizes[0], sizes[1]);
  return {sizes[0], sizes[1], sizes[2], sizes[3]};
}

// Values have as many heads as keys, but may be of another size.
Qkv<int64_t> JoinedHeads(const Qkv<TensorEntry>& tensors, int64_t head_dim) {
  const int64_t q_width = tensors[0].shape.back();
  const int64_t k_width = tensors[1].shape.back();
  if (head_dim == 0 || (q_width == head_dim && k_width == head_dim)) return {};
  const Qkv<int64_t> heads{q_width / head_dim, k_width / head_dim, k_width / head_dim};
  for (int role = 0; role < 3; ++role) {
    const TensorEntry& tensor = tensors[role];
    if (tensor.shape.size() > 3 || tensor.shape.back() % (role < 2 ? head_dim : heads[2]) != 0)
      Fail("%s, which is not heads of --head-dim %d, joined", Described(tensor), head_dim);
  }
  return heads;
}

std::vector<Layout> PossibleLayouts(const TensorEntry& keys, bool joined,
                                    std::optional<Layout> given) {
  const size_t axes = keys.shape.size() + (joined ? 1 : 0);
  const bool may_be_head_major = !joined && axes > 2;
  if (given && (given != Layout::kHeadMajor || may_be_head_major)) return {*given};
  std::vector<Layout> layouts{Layout::kTokenMajor};
  if (may_be_head_major) layouts.push_back(Layout::kHeadMajor);
  if (axes == 4 && keys.shape[0] > kMostLikelyCount) layouts.push_back(Layout::kTokensFirst);
  return layouts;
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

void KeepThoseThatFit(std::vector<TraceReading>& readings, const std::string& subject) {
  const std::string first = ShapeError(readings[0].shapes);
  std::vector<std::string> misfits;
  bool alike = true;
  for (const TraceReading& reading : readings) {
    const std::string misfit = ShapeError(reading.shapes);
    misfits.push_back(absl::StrFormat("as %s, %s", NameOf(reading.layout), misfit));
    alike &= misfit == first;
  }
  std::erase_if(readings, [](const TraceReading& own) { return !ShapeError(own.shapes).empty(); });
  if (readings.empty())
    Fail("%s: %s", subject, alike && misfits.size() > 1 ? first : absl::StrJoin(misfits, "; "));
}

TraceReading ChooseLayout(std::vector<TraceReading> readings, const std::string& subject) {
  KeepThoseThatFit(readings, subject);
  for (const auto count : {&TraceShape::heads, &TraceShape::batch}) {
    const auto unlikely = [&](const TraceReading& reading) {
      return reading.shapes[0].*count > kMostLikelyCount;
    };
    if (!std::ranges::all_of(readings, unlikely)) std::erase_if(readings, unlikely);
  }
  if (readings.size() == 1) return readings[0];
  std::vector<std::string> choices;
  choices.reserve(readings.size());
  for (const auto& [layout, shapes] : readings) {
    choices.push_back(absl::StrFormat("--layout %s if K has %d tokens of %d heads", NameOf(layout),
                                      shapes[1].tokens, shapes[1].heads));
  }
  Fail("%s: the layout is ambiguous; give %s", subject, absl::StrJoin(choices, ", or "));
}

}  // namespace

TraceReading ReadAxes(const Qkv<TensorEntry>& tensors, std::optional<Layout> layout,
                      int64_t head_dim) {
  std::vector<std::string> parts;
  for (const TensorEntry& tensor : tensors) {
    parts.push_back(Described(tensor));
    if (tensor.shape.size() < 2 || tensor.shape.size() > 4 || tensor.begin == tensor.end) {
      Fail("%s, but must have 2 to 4 axes, none of them empty, or 5 if all three stack the layers",
           parts.back());
    }
  }
  const std::string subject = absl::StrJoin(parts, ", ");
  const Qkv<int64_t> joined = JoinedHeads(tensors, head_dim);
  std::vector<TraceReading> readings;
  for (const Layout possible : PossibleLayouts(tensors[1], joined[1] > 0, layout)) {
    TraceReading& reading = readings.emplace_back(TraceReading{possible, {}});
    for (int role = 0; role < 3; ++role)
      reading.shapes[role] = ShapeAs(tensors[role], possible, joined[role]);
  }
  // Joined heads would leave a batch axis, of one size in Q and K, where this has their heads.
  const auto may_be_joined = [&](const TraceReading& reading) {
    const auto& [q, k, v] = reading.shapes;
    return ShapeError(reading.shapes).empty() && q.heads == k.heads && q.dim > kLargestLikelyHead;
  };
  if (head_dim == 0 && tensors[0].shape.size() < 4 && std::ranges::any_of(readings, may_be_joined))
    Fail("%s: the last axis is ambiguous, as one head or several joined; give --head-dim", subject);
  return ChooseLayout(std::move(readings), subject);
}

}  // namespace kvs::command
