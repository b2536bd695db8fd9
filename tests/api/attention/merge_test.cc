// Merging attention over separate sets of keys.
#include <gtest/gtest.h>

#include <cmath>

#include "kvsift/merge.h"
#include "support/errors.h"
#include "support/placed_call.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(Merge);
using BadMerge = ContextTest;

Attended Merged(kvs_context* context, const std::vector<Attended>& parts, const Shape& shape,
                Type type = Type::kF32, Layout layout = Layout::kCompact) {
  Array outputs({0, shape[0], shape[1], shape[2]});
  Array lses({0, shape[0], shape[1]});
  for (const Attended& part : parts) {
    outputs.Extend(part.output);
    lses.Extend(part.lse);
  }
  outputs.shape.front() = lses.shape.front() = std::ssize(parts);
  Tensor output(shape, type, layout);
  Tensor lse(Shape{shape[0], shape[1]}, Type::kF32, layout);
  Must(kvs_merge_states(context, Tensor(outputs, type, layout).get(),
                        Tensor(lses, Type::kF32, layout).get(), output.get(), lse.get(), nullptr));
  EXPECT_TRUE(output.GuardsIntact() && lse.GuardsIntact());
  return {output.Read(), lse.Read()};
}

Attended UniformState(float output, float lse) {
  return {Array({1, 1, 8}, output), Array({1, 1}, lse)};
}

TEST_P(Merge, ShardsGiveTheWhole) {
  for (const int64_t dim : {1, 20, 1100}) {
    const Array queries = Gaussian({3, 4, 16}, random());
    const Tokens tokens{Gaussian({90, 2, 16}, random()), Gaussian({90, 2, dim}, random())};
    const AttentionRules sunk{.causal = false, .sinks = {2, -1, 0, 4}};
    const std::vector<Attended> parts = {
        ReferenceAttention(queries, tokens.Rows(0, 1), sunk),
        ReferenceAttention(queries, tokens.Rows(1, 1), {.causal = false}),
        ReferenceAttention(queries, tokens.Rows(1, 30), {.causal = false}),
        ReferenceAttention(queries, tokens.Rows(30, 90), {.causal = false})};
    const Attended whole = ReferenceAttention(queries, tokens, sunk);
    for (const Type type : {Type::kF32, Type::kF16, Type::kBf16}) {
      for (const Layout layout : {Layout::kCompact, Layout::kHeadMajor, Layout::kReversedRows}) {
        EXPECT_TRUE(Matches(Merged(context(), parts, {3, 4, dim}, type, layout), whole,
                            1e-5 + 2 * RoundingError(type)));
      }
    }
  }
}

TEST_P(Merge, StatesOfAttentionCallsGiveTheWhole) {
  PlacedCall call(context(), {{.source = Source::kPacked}, {{9, 300}}, {.alibi = true}});
  std::vector<Attended> parts;
  for (const Shape& range : {Shape{0, 100}, Shape{100, 295}, Shape{295, 300}}) {
    call.options.key_ranges = call.inputs.Add(Shape{1, 2}, range, Type::kInt64);
    Must(call.Attend());
    parts.push_back(call.Results()[0]);
  }
  EXPECT_TRUE(Matches(Merged(context(), parts, {9, 4, 32}), call.problem.Expected()[0], 1e-5));
}

TEST_P(Merge, EmptyStatesAreSkippedWhateverTheyHold) {
  const Attended empty = UniformState(0, -kInf);
  const Attended junk = UniformState(kNaN, -kInf);
  const Attended seven = UniformState(7, 1);
  EXPECT_TRUE(Identical(Merged(context(), {}, {1, 1, 8}), empty));
  EXPECT_TRUE(Identical(Merged(context(), {empty, junk}, {1, 1, 8}), empty));
  EXPECT_TRUE(Identical(Merged(context(), {empty, seven, junk}, {1, 1, 8}), seven));
  EXPECT_TRUE(Merged(context(), {}, {0, 4, 8}).output.data.empty());
}

TEST_P(Merge, ExtremeLogarithmsStayFinite) {
  for (const float lse : {-3e38F, -1000.0F, 1000.0F, 3e38F}) {
    const std::vector<Attended> parts = {UniformState(1, lse), UniformState(3, lse)};
    EXPECT_TRUE(
        Matches(Merged(context(), parts, {1, 1, 8}), UniformState(2, lse + std::log(2.0F)), 1e-6));
  }
  EXPECT_TRUE(
      Identical(Merged(context(), {UniformState(1, -3e38F), UniformState(3, 3e38F)}, {1, 1, 8}),
                UniformState(3, 3e38F)));
}

TEST_P(Merge, BitsDoNotDependOnThreads) {
  const Shape shape = {70, 9, 64};
  std::vector<Attended> parts(4);
  for (Attended& part : parts) part = {Gaussian(shape, random()), Gaussian({70, 9}, random())};
  EXPECT_TRUE(Identical(Merged(MakeContext(5, GetParam().c_str()).get(), parts, shape),
                        Merged(MakeContext(1, GetParam().c_str()).get(), parts, shape)));
}

TEST_F(BadMerge, NamesTheArgumentAndWritesNothing) {
  Tensor outputs(Array({2, 3, 4, 8}));
  Tensor lses(Array({2, 3, 4}));
  Tensor output(Shape{3, 4, 8});
  Tensor lse(Shape{3, 4});
  const auto merge = [&](kvs_tensor* a, kvs_tensor* b, kvs_tensor* c, kvs_tensor* d) {
    return kvs_merge_states(context(), a, b, c, d, nullptr);
  };
  const auto with_lses = [&](Tensor&& bad) {
    return merge(outputs.get(), bad.get(), output.get(), lse.get());
  };
  EXPECT_TRUE(Invalid(with_lses(Tensor(Array({3, 3, 4}))), {"lses", "shape"}));
  EXPECT_TRUE(Invalid(with_lses(Tensor(Array({2, 3, 4}), Type::kF16)), {"lses", "f32"}));
  EXPECT_TRUE(Invalid(with_lses(Tensor(Array({2, 3, 4}, kNaN))), {"lses[0, 0, 0]"}));
  EXPECT_TRUE(Invalid(with_lses(Tensor(Array({2, 3, 4}, kInf))), {"lses[0, 0, 0]"}));
  EXPECT_TRUE(Invalid(merge(nullptr, lses.get(), output.get(), lse.get()), {"outputs", "null"}));
  EXPECT_TRUE(Invalid(merge(outputs.get(), lses.get(), lse.get(), nullptr), {"output", "shape"}));
  EXPECT_TRUE(
      Invalid(merge(outputs.get(), lses.get(), output.get(), lses.get()), {"lse", "shape"}));
  kvs_tensor in_place = *output.get();
  in_place.data = outputs.get()->data;
  EXPECT_TRUE(
      Invalid(merge(outputs.get(), lses.get(), &in_place, lse.get()), {"output overlaps outputs"}));
  EXPECT_TRUE(output.Unwritten() && lse.Unwritten());
  EXPECT_TRUE(Succeeds(merge(outputs.get(), lses.get(), output.get(), nullptr)));
}

}  // namespace
}  // namespace kvsift::test
