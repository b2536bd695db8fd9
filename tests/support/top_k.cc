#include "support/top_k.h"

#include <algorithm>
#include <cmath>

#include "support/errors.h"

namespace kvsift::test {
namespace {

Array FirstColumns(const Array& matrix, int64_t count) {
  Array part = matrix.FirstChannels(count);
  part.shape = {matrix.rows(), count};
  return part;
}

}  // namespace

Ranking SortedTopK(const Array& scores, int64_t k, const std::vector<int64_t>& lengths) {
  Shape shape = scores.shape;
  shape.back() = k;
  Ranking ranking{Array(shape, -1), Array(shape, -kInf)};
  for (int64_t line = 0; line < scores.rows() * scores.heads(); ++line) {
    const float* row = scores.data.data() + line * scores.dim();
    std::vector<int64_t> order;
    for (int64_t i = 0; i < (lengths.empty() ? scores.dim() : lengths[line]); ++i) {
      if (!std::isnan(row[i])) order.push_back(i);
    }
    std::ranges::stable_sort(order, [row](int64_t a, int64_t b) { return row[a] > row[b]; });
    for (int64_t place = 0; place < std::min<int64_t>(k, std::ssize(order)); ++place) {
      ranking.indices.data[line * k + place] = static_cast<float>(order[place]);
      ranking.scores.data[line * k + place] = row[order[place]];
    }
  }
  return ranking;
}

testing::AssertionResult Identical(const Ranking& actual, const Ranking& expected) {
  if (auto same = Identical(actual.indices, expected.indices); !same) return same << " (indices)";
  return Identical(actual.scores, expected.scores) << " (scores)";
}

testing::AssertionResult AgreesWithSort(kvs_context* context, const Array& scores,
                                        const std::vector<int64_t>& ks, const TopKCall& call) {
  const Ranking sorted = SortedTopK(scores, std::ranges::max(ks), call.lengths);
  Array length_values({std::ssize(call.lengths)});
  std::ranges::copy(call.lengths, length_values.data.begin());
  Tensor lengths(length_values, call.integer_type, call.layout);
  Tensor input(scores, call.score_type, call.layout);
  for (const int64_t k : ks) {
    Tensor indices(Shape{scores.rows(), k}, call.integer_type, call.layout);
    Tensor values(Shape{scores.rows(), k}, Type::kF32, call.layout);
    Must(kvs_top_k(context, input.get(), call.lengths.empty() ? nullptr : lengths.get(),
                   indices.get(), values.get(), nullptr));
    auto result = Identical(Ranking{indices.Read(), values.Read()},
                            {FirstColumns(sorted.indices, k), FirstColumns(sorted.scores, k)});
    if (!indices.GuardsIntact() || !values.GuardsIntact()) {
      result = testing::AssertionFailure() << "guard bytes were overwritten";
    }
    if (!result) return result << " [" << k << " of " << scores.dim() << "]";
  }
  return testing::AssertionSuccess();
}

}  // namespace kvsift::test
