// Blocks of many query rows, which a CPU multiplies in bytes: over sealed pages, and over any keys
// with KVS_PRECISION_INT8.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "support/errors.h"
#include "support/outliers.h"
#include "support/plan.h"
#include "support/scenario_list.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(BytePrefill);
using Int8Option = ContextTest;

const Scoring kInt8{.precision = KVS_PRECISION_INT8};
constexpr Heads kGroupOfFour{1, 4, 32};

Scoring InInt8(Scoring scoring) {
  scoring.precision = KVS_PRECISION_INT8;
  return scoring;
}

std::vector<Attended> ResultsOf(kvs_context* context, const Problem& problem) {
  PlacedCall call(context, problem);
  Must(call.Attend());
  return call.Results();
}

std::vector<Scoring> EveryMask() {
  return {
      {.window = 300, .alibi = true, .sinks = true, .softcap = 3},
      {.chunk = 400, .padded = true, .splits = 3},
      {.flags = KVS_ATTEND_NOT_CAUSAL, .mask = "b1qk"},
      {.mask = "bhqk", .mask_type = Type::kF16},
      {.mask = "b11k", .mask_type = Type::kF32, .scale = -0.1F},
      {.flags = KVS_ATTEND_MASK_REVEALS, .window = 40, .mask = "b1qk"},
      {.flags = KVS_ATTEND_TREE, .window = 350, .mask = "b1qk"},
  };
}

TEST_P(BytePrefill, SealedPagesOfEveryGridAndHeadSize) {
  for (const char* format : {"fib1", "fib2", "fib3", "fib4", "fib5"}) {
    for (const Heads& heads : {Heads{2, 3, 64}, Heads{1, 3, 136, 40}})
      EXPECT_TRUE(Holds(context(), {{Source::kCache, format}, {{33, 600}}, {}, heads}));
  }
}

// Its bound is the tightest, and here few of the tokens are unsealed.
TEST_P(BytePrefill, ManyPagesOfFib5Heavy) {
  EXPECT_TRUE(Holds(context(), {{Source::kCache, "fib5"}, {{24, 4000}}, {}, {1, 4, 128}}));
}

TEST_P(BytePrefill, SealedPagesUnderEveryMaskHeavy) {
  const Storage marked{.source = Source::kMixed, .format = "fib4", .marks = {true, 2}};
  for (const Scoring& scoring : EveryMask()) {
    for (const Storage& storage : {Storage{Source::kCache, "fib4"}, marked})
      EXPECT_TRUE(Holds(context(), {storage, {{26, 630}, {1, 300}}, scoring, {1, 4, 64}}));
  }
}

TEST_P(BytePrefill, RoundsWithoutBiasHeavy) {
  using enum Distribution;
  for (const Distribution distribution :
       {kHeavyTails, kOffsets, kOutlierChannels, kPeaks, kHighPeaks, kOneChannel}) {
    Scenario scenario{{Source::kCache, "fib4"}, {{24, 1100}}, {}, {1, 4, 64}, {}, distribution};
    EXPECT_TRUE(Holds(context(), scenario));
    // The error of int8 grows with the spread of the logits, which these two widen.
    if (distribution == kHeavyTails || distribution == kOutlierChannels) continue;
    scenario.storage.format = "f16";
    scenario.scoring = kInt8;
    EXPECT_TRUE(Holds(context(), scenario));
  }
}

// Tokens that no query sees hold NaN.
TEST_P(BytePrefill, Int8OverEverySource) {
  std::vector<Storage> sources = EverySource();
  sources.push_back({Source::kPaged, "fp8", 16, Layout::kCompact, Scales::kPerToken});
  sources.push_back({Source::kPacked, "bf16", 64, Layout::kTransposed});
  sources.push_back({.source = Source::kPaged, .format = "f16", .slots = 7, .marks = {true, 30}});
  sources.push_back({.source = Source::kMixed, .format = "fib(4,16)", .marks = {true, 2}});
  sources.push_back({.source = Source::kCache, .format = "fp8"});
  sources.push_back({.source = Source::kCache, .format = "f16", .index = "fib1"});
  for (const Storage& storage : sources)
    EXPECT_TRUE(Holds(context(), {storage, {{25, 500}, {0, 3}, {1, 200}}, kInt8, kGroupOfFour}));
  // Words need more rows.
  EXPECT_TRUE(Holds(context(), {{Source::kCache, "fib6"}, {{60, 500}}, kInt8, kGroupOfFour}));
}

TEST_P(BytePrefill, Int8OverUnlikeKeysAndValues) {
  for (const auto& [keys, values] : {std::pair{"fib4", "f16"}, {"fp8", "fib3"}, {"fib8", "fib4"}}) {
    kvs_layer layer = Layer(1, 64, keys);
    layer.values = values;
    const Cache cache(context(), {layer});
    Random random(1);
    const Sequence sequence = cache.NewSequence(GaussianTokens(layer, 500, random));
    const Array queries = Gaussian({60, 4, 64}, random);
    Tensor given(queries);
    Tensor output(queries.shape);
    auto options = Sized<kvs_attend_options>();
    options.precision = KVS_PRECISION_INT8;
    const int64_t offsets[] = {0, 60};
    kvs_sequence* handle = sequence.get();
    Must(kvs_batch_attend(&handle, 1, offsets, 0, given.get(), nullptr, nullptr, &options,
                          output.get(), nullptr));
    const double error =
        RelativeError(output.Read(), ReferenceAttention(queries, sequence.Read()).output);
    EXPECT_LT(error, 0.025) << keys << " " << values;
  }
}

TEST_P(BytePrefill, Int8AtEveryHeadSize) {
  for (const Heads& heads : {Heads{2, 3, 5, 44}, Heads{1, 3, 100, 3}, Heads{1, 3, 192, 128},
                             Heads{1, 3, 96, 64, Values::kSlice}}) {
    EXPECT_TRUE(Holds(context(), {{Source::kPacked}, {{33, 330}}, kInt8, heads}));
  }
}

// Each sequence has several blocks, which share their packed tiles.
TEST_P(BytePrefill, Int8UnderEveryMaskHeavy) {
  const Storage marked{.source = Source::kPaged, .slots = 16, .marks = {true, 9}};
  for (const Scoring& scoring : EveryMask()) {
    for (const Storage& storage : {Storage{Source::kPacked}, marked})
      EXPECT_TRUE(
          Holds(context(), {storage, {{300, 620}, {290, 500}}, InInt8(scoring), {2, 1, 16}}));
  }
}

TEST_P(BytePrefill, Int8LevelsOutlierChannels) {
  Problem problem({{Source::kPacked}, {{48, 700}}, kInt8, {2, 2, 64}});
  PromptData& data = problem.prompts[0];
  data.tokens.keys = Stretched(data.tokens.keys, 2, 100);
  data.queries = Stretched(data.queries, 2, 0.01F);
  PlacedCall call(context(), problem);
  Must(call.Attend());
  EXPECT_TRUE(call.MatchesReference());
}

// One channel rotates to bytes that are all at their limit, and equal logits give equal weights.
TEST_P(BytePrefill, LargestSumsDoNotWrapAround) {
  for (const float size : {1e-20F, 1.0F, 1e30F}) {
    Problem problem({{Source::kPacked}, {{24, 700}}, kInt8, {1, 4, 128}});
    PromptData& data = problem.prompts[0];
    data.queries = data.queries.Scaled(0);
    data.tokens.values = data.tokens.values.Scaled(0);
    for (int64_t token = 0; token < 700; ++token) data.tokens.values.Vector(token)[5] = size;
    const std::vector<Attended> results = ResultsOf(context(), problem);
    EXPECT_LT(RelativeError(results[0].output, problem.Expected()[0].output), 1e-4) << size;
  }
}

TEST_P(BytePrefill, ANanThatARowSeesReachesIt) {
  for (Array Tokens::*side : {&Tokens::keys, &Tokens::values}) {
    Problem problem({{Source::kPacked}, {{24, 400}}, kInt8, kGroupOfFour});
    (problem.prompts[0].tokens.*side).Vector(150)[7] = kNaN;
    const Array output = ResultsOf(context(), problem)[0].output;
    EXPECT_TRUE(std::ranges::all_of(output.data, [](float value) { return std::isnan(value); }));
  }
}

TEST_P(BytePrefill, LongRunsMoveTheirSumsAsideHeavy) {
  EXPECT_TRUE(Holds(context(), {{Source::kPacked},
                                {{1, 70'000}},
                                InInt8({.splits = 1}),
                                {1, 96, 4},
                                {},
                                Distribution::kSlowRise}));
}

TEST_P(BytePrefill, NeitherThreadsNorBatchMatesChangeABitHeavy) {
  const Scoring scoring = InInt8({.flags = KVS_ATTEND_DETERMINISTIC, .window = 700});
  for (const Storage& storage : {Storage{Source::kPacked}, Storage{Source::kCache, "fib4"}}) {
    const Prompt prompt{600, 1200};
    const Context one = MakeContext(1, GetParam().c_str());
    const Context five = MakeContext(5, GetParam().c_str());
    EXPECT_TRUE(Identical(
        ResultsOf(one.get(), Problem({storage, {prompt}, scoring, {2, 1, 16}}))[0],
        ResultsOf(five.get(), Problem({storage, {{400, 400}, prompt}, scoring, {2, 1, 16}}))[1]));
  }
}

TEST_P(BytePrefill, Int8RoundsOnlyCallsWithEnoughRows) {
  for (const int64_t queries : {23, 24}) {
    const Problem exact({{}, {{queries, 400}}, {}, kGroupOfFour});
    const Problem rounded({{}, {{queries, 400}}, kInt8, kGroupOfFour});
    const bool same = Identical(ResultsOf(context(), exact), ResultsOf(context(), rounded));
    EXPECT_EQ(same, queries == 23);
  }
}

TEST_F(Int8Option, IsChecked) {
  PlacedCall call(context(), {{}, {{2, 70}}});
  call.options.precision = 2;
  EXPECT_TRUE(Invalid(call.Attend(), {"precision is 2"}));
  call.options.precision = KVS_PRECISION_INT8;
  EXPECT_TRUE(Invalid(PlannedCall(call).Run(), {"precision", "plan"}));
}

TEST_F(Int8Option, PlansSayWhatBecomesOfIt) {
  kvs_plan_shape shape = TightShape({{Source::kPacked, "f16"}, {{64, 500}}, kInt8});
  shape.keys = "f16";
  auto device = Sized<kvs_device_info>();
  const auto kernel_on = [&](int64_t type, const char* architecture) {
    device.type = type;
    device.architecture = architecture;
    device.processors = 8;
    return std::string(Plan(device, shape).Info().kernel);
  };
  EXPECT_EQ(kernel_on(KVS_DEVICE_CPU, "avx2"), "avx2 prefill f16:int8 f16:int8");
  EXPECT_TRUE(kernel_on(KVS_DEVICE_CUDA, "sm_90").ends_with("(ignores precision)"));
  shape.max_queries = 8;
  EXPECT_EQ(kernel_on(KVS_DEVICE_CPU, "avx2").find("int8"), std::string::npos);
}

}  // namespace
}  // namespace kvsift::test
