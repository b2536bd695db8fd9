// Attention over the caller's lists of positions.
#include <gtest/gtest.h>

#include <cmath>

#include "kvsift/sparse.h"
#include "support/errors.h"
#include "support/step.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(PositionLists);

// Each is `[rows, lists, width]`. The bias may be left out.
struct Lists {
  Array positions;
  Array bias = {};
  Type type = Type::kInt32;
};

Array OneList(const std::vector<float>& entries) {
  Array list({1, 1, std::ssize(entries)});
  list.data = entries;
  return list;
}

// Unordered, with repeats, and about one entry in six padding.
Array RandomPositions(const Shape& shape, int64_t first, int64_t end, Random& random) {
  Array positions(shape);
  for (float& position : positions.data) {
    position = static_cast<float>(random.Between(0, 5) == 0 ? -1 : random.Between(first, end - 1));
  }
  return positions;
}

void AttendLists(StepTensors& tensors, const Lists& lists, Layout layout = Layout::kCompact) {
  const bool biased = !lists.bias.shape.empty();
  Tensor bias(biased ? lists.bias : Array({0}), Type::kF32, layout);
  Must(tensors.Call(kvs_batch_attend_positions, Tensor(lists.positions, lists.type, layout).get(),
                    biased ? bias.get() : nullptr));
}

// `[rows, q_heads, held + new]`: the log of each token's summed factors, and the new keys' mask.
Array LogFactors(const Step& step, const Request& request, const Array& positions,
                 const Array& bias) {
  const int64_t first = request.sequence->First();
  const int64_t held = request.sequence->Length() - first;
  const int64_t rows = request.queries.rows();
  const int64_t q_heads = request.queries.heads();
  Array factors({rows, q_heads, held + request.fresh.count()}, -kInf);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t end = factors.dim() - (step.rules.causal ? rows - 1 - row : 0);
    for (int64_t head = 0; head < q_heads; ++head) {
      const int64_t list = head / (q_heads / positions.heads());
      const std::span<float> line = factors.Vector(row, head);
      for (int64_t i = 0; i < positions.dim(); ++i) {
        const auto position = static_cast<int64_t>(positions.Vector(row, list)[i]);
        if (position < 0) continue;
        float& factor = line[position - first];
        factor = static_cast<float>(
            std::log(std::exp(double{factor}) + std::exp(double{bias.Vector(row, list)[i]})));
      }
      for (int64_t token = held; token < end; ++token) line[token] = 0;
    }
  }
  return factors;
}

testing::AssertionResult MatchesItsLists(const Step& step, const Lists& lists) {
  StepTensors tensors(step);
  const Array bias = lists.bias.shape.empty() ? Array(lists.positions.shape) : lists.bias;
  AttentionRules unmasked = step.rules;
  unmasked.causal = false;
  std::vector<Attended> expected;
  for (size_t i = 0; i < step.requests.size(); ++i) {
    const Request& request = step.requests[i];
    Tokens tokens = request.sequence->Read();
    tokens.Extend(request.fresh);
    const Array factors =
        LogFactors(step, request, tensors.RowsOf(i, lists.positions), tensors.RowsOf(i, bias));
    expected.push_back(ReferenceAttention(request.queries, tokens, unmasked, &factors));
  }
  AttendLists(tensors, lists, step.layout);
  const kvs_layer& layer = step.requests[0].sequence->Described(0);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (auto result = Matches(tensors.ResultOf(i), expected[i], KernelTolerance(layer)); !result) {
      return result << " [" << layer.keys << "/" << layer.values << ", member " << i << ", lists "
                    << testing::PrintToString(lists.positions.shape) << "]";
    }
  }
  return testing::AssertionSuccess();
}

// With a zero query, so that the weights are uniform.
Attended AttendUniformly(const Sequence& sequence, const Lists& lists) {
  StepTensors tensors({{{&sequence, Array({1, 1, 64}), {Array({0, 1, 64}), Array({0, 1, 64})}}}});
  AttendLists(tensors, lists);
  return tensors.ResultOf(0);
}

TEST_P(PositionLists, PaddingAddsNothing) {
  for (const char* format : {"f16", "fp8", "fib4"}) {
    const Sequence sequence = Cache(context(), {Layer(1, 64, format)})
                                  .NewSequence({Array({400, 1, 64}), CountingRows(400, 64)});
    for (const int64_t position : {7, 100, 399}) {
      Array list({1, 1, 65}, -1);
      list.data.back() = static_cast<float>(position);
      const Attended one = AttendUniformly(sequence, {list});
      EXPECT_LE(RelativeError(one.output, sequence.Read().values.Rows(position, position + 1)),
                KernelTolerance(format));
      EXPECT_TRUE(AllNear(one.lse, 0, 1e-6));
    }
    for (const int64_t width : {0, 1, 64, 200}) {
      const Attended none = AttendUniformly(sequence, {Array({1, 1, width}, -1)});
      EXPECT_TRUE(AllNear(none.output, 0, 0));
      EXPECT_TRUE(AllNear(none.lse, -kInf, 0));
    }
  }
}

TEST_P(PositionLists, RepeatsCountAndBiasWeighs) {
  const Sequence sequence = Cache(context(), {Layer(1, 64, "f32")})
                                .NewSequence({Array({20, 1, 64}), CountingRows(20, 64)});
  const Attended repeated = AttendUniformly(sequence, {OneList({10, 2, 10, 10})});
  EXPECT_TRUE(AllNear(repeated.output, 8, 1e-5));
  EXPECT_TRUE(AllNear(repeated.lse, std::log(4), 1e-5));
  const Attended biased = AttendUniformly(
      sequence, {OneList({10, -1, 2, 19}), OneList({std::log(3.0F), kNaN, 0, -kInf})});
  EXPECT_TRUE(AllNear(biased.output, 8, 1e-5));
  EXPECT_TRUE(AllNear(AttendUniformly(sequence, {OneList({3, 5}), OneList({-1e30F, 1e30F})}).output,
                      5, 1e-5));
  const Attended hidden = AttendUniformly(sequence, {OneList({3}), OneList({-kInf})});
  EXPECT_TRUE(AllNear(hidden.output, 0, 0));
  EXPECT_TRUE(AllNear(hidden.lse, -kInf, 0));
}

TEST_P(PositionLists, MixesSealedAndUnsealedTokensInEveryFormat) {
  kvs_layer latent = Layer(2, 72);
  latent.flags = KVS_LAYER_VALUES_IN_KEYS;
  latent.value_dim = 48;
  for (const kvs_layer& layer :
       {Layer(2, 72, "f32"), Layer(2, 72, "f16"), Layer(2, 72, "bf16"), Layer(2, 72, "fp8"),
        Layer(2, 128), Layer(2, 72, "fib3", "fib6"), Layer(2, 72, "f16", "fib4"),
        IndexedLayer(Layer(2, 72, "f16")), latent}) {
    const Sequence sequence = Filled(context(), layer, 500, random());
    const Array positions = RandomPositions({1, 2, 300}, 0, 500, random());
    const Step step{{GaussianRequest(sequence, 8, random())}};
    EXPECT_TRUE(MatchesItsLists(step, {positions}));
    EXPECT_TRUE(MatchesItsLists(step, {positions, Gaussian(positions.shape, random())}));
  }
}

TEST_P(PositionLists, TakesEveryListShapeTypeAndLayout) {
  for (const char* format : {"f32", "fib4"}) {
    const Sequence sequence = Filled(context(), Layer(2, 32, format), 500, random());
    for (const int64_t lists : {1, 2, 6}) {
      for (const auto& [width, type, layout] : {std::tuple{1, Type::kInt64, Layout::kCompact},
                                                {64, Type::kInt32, Layout::kHeadMajor},
                                                {131, Type::kInt64, Layout::kReversedRows}}) {
        const Shape shape = {3, lists, width};
        EXPECT_TRUE(MatchesItsLists(
            {.requests = {GaussianRequest(sequence, 6, random(), 3)}, .layout = layout},
            {RandomPositions(shape, 0, 500, random()), Gaussian(shape, random()), type}));
      }
    }
  }
}

TEST_P(PositionLists, ListingEveryTokenGivesDenseAttention) {
  const Sequence sequence = Filled(context(), Layer(1, 16, "f32"), 5000, random());
  const Step step{{GaussianRequest(sequence, 4, random())}};
  StepTensors tensors(step);
  AttendLists(tensors, {OneList(CountingRows(5000, 1).data)});
  EXPECT_TRUE(Matches(tensors.ResultOf(0), sequence.Attend(step.requests[0].queries),
                      KernelTolerance("f32")));
}

TEST_P(PositionLists, BiasComesAfterTheSoftCapAndSinksJoinOnce) {
  const Sequence sequence = Filled(context(), Layer(2, 32, "f32"), 500, random());
  const AttentionRules rules{.scale = 0.5F, .softcap = 1.5F, .sinks = {6, -2, 0, 9}};
  const Shape shape = {2, 4, 150};
  const Step step{{GaussianRequest(sequence, 4, random(), 2)}, rules};
  EXPECT_TRUE(MatchesItsLists(
      step, {RandomPositions(shape, 0, 500, random()), Gaussian(shape, random()).Scaled(3)}));
  EXPECT_TRUE(MatchesItsLists(step, {Array(shape, -1)}));
}

TEST_P(PositionLists, ListedTokensEscapeTheMaskAndTheWindow) {
  const Sequence sequence =
      Filled(context(), WindowedLayer(Layer(1, 32, "f32"), 100), 500, random());
  ASSERT_LT(sequence.First(), 390);
  EXPECT_TRUE(MatchesItsLists({{GaussianRequest(sequence, 2, random(), 30)}},
                              {RandomPositions({30, 1, 50}, sequence.First(), 500, random())}));
}

TEST_P(PositionLists, NewKeysAreMaskedAndAppendedInARaggedBatch) {
  for (const char* format : {"f32", "fib4"}) {
    const kvs_layer layer = Layer(2, 32, format);
    const Sequence first = Filled(context(), layer, 500, random());
    const Sequence idle = first.Fork();
    const Sequence cut = first.Fork();
    const Sequence empty = first.Fork();
    cut.Truncate(300);
    empty.Truncate(0);
    Step step{{GaussianRequest(first, 4, random(), 3, 3), GaussianRequest(idle, 4, random(), 0, 0),
               GaussianRequest(cut, 4, random(), 2, 70),
               GaussianRequest(empty, 4, random(), 2, 1)}};
    Array positions = RandomPositions({5, 2, 90}, 0, 300, random());
    positions.Extend(Array({2, 2, 90}, -1));
    const Lists lists{positions, Gaussian(positions.shape, random())};
    EXPECT_TRUE(MatchesItsLists(
        {.requests = step.requests, .rules = {.causal = false}, .append = false}, lists));
    EXPECT_EQ(first.Length(), 500);
    EXPECT_TRUE(MatchesItsLists(step, lists));
    idle.Append(step.requests[0].fresh);
    EXPECT_TRUE(Identical(first.Read(), idle.Read()));
    EXPECT_EQ(Shape({cut.Length(), empty.Length()}), Shape({370, 1}));
  }
}

}  // namespace
}  // namespace kvsift::test
