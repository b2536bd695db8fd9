// FlashAttention-3, and its flag on other devices.
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "support/context.h"
#include "support/errors.h"
#include "support/plan.h"
#include "support/scenario_list.h"

namespace kvsift::test {
namespace {

Scenario ForHopper(Storage storage, std::vector<Prompt> prompts, Scoring scoring = {},
                   Heads heads = {2, 2, 64}) {
  const Type type = storage.format == "bf16" ? Type::kBf16 : Type::kF16;
  scoring.flags |= KVS_ATTEND_HOPPER;
  return {std::move(storage), std::move(prompts), std::move(scoring), heads, {.input_type = type}};
}

class Hopper : public GpuTest {
 protected:
  void SetUp() override {
    GpuTest::SetUp();
    if (!IsSkipped() && DeviceOf(context()).architecture != std::string("sm_90"))
      GTEST_SKIP() << "the GPU is no Hopper";
  }
  void TearDown() override { EXPECT_EQ(DeviceOf(context()).failed_kernels, 0U); }

  // Another kernel rounds differently.
  bool RunsHopper(const Scenario& scenario, kvs_context* other = nullptr) {
    PlacedCall call(other != nullptr ? other : context(), scenario);
    if (scenario.storage.source == Source::kCache) call.options.flags |= KVS_ATTEND_NO_APPEND;
    Must(call.Attend());
    const std::vector<Attended> asked = call.Results();
    call.options.flags &= ~uint64_t{KVS_ATTEND_HOPPER};
    Must(call.Attend());
    return !Identical(call.Results(), asked);
  }

  void ExpectServed(const Scenario& scenario) {
    EXPECT_TRUE(Holds(context(), scenario));
    EXPECT_TRUE(RunsHopper(scenario)) << Describe(scenario);
  }
};

TEST_F(Hopper, TakesEachTypeAndHeadSize) {
  for (const char* format : {"f16", "bf16"}) {
    for (const int64_t dim : {64, 128, 256})
      ExpectServed(ForHopper({Source::kDense, format}, {{45, 300}}, {}, {1, 3, dim}));
  }
}

// The maximum still rises after the sums have been set aside.
TEST_F(Hopper, TakesALongRunOfKeys) {
  Scenario scenario =
      ForHopper({Source::kPacked, "f16"}, {{1, 40'000}}, {.splits = 1}, {1, 17, 64});
  scenario.distribution = Distribution::kSlowRise;
  ExpectServed(scenario);
}

TEST_F(Hopper, PadsNarrowerHeads) {
  for (const Heads& heads :
       {Heads{1, 2, 40}, {2, 1, 80}, {1, 1, 192, 128}, {1, 2, 136, 64, Values::kSlice}}) {
    ExpectServed(ForHopper({Source::kPaged, "bf16"}, {{40, 150}}, {}, heads));
  }
}

// The slots and rows that no sequence owns hold NaN.
TEST_F(Hopper, TakesEachSourceOfKeys) {
  const std::vector<Prompt> prompts = {{70, 331}, {1, 90}, {0, 9}, {20, 20}, {30, 11}, {33, 128}};
  for (const Storage& storage : {Storage{Source::kDense, "f16"},
                                 {Source::kPacked, "bf16"},
                                 {Source::kPaged, "f16", 8},
                                 {Source::kPaged, "bf16", 48},
                                 {Source::kPaged, "f16", 256}}) {
    ExpectServed(ForHopper(storage, prompts));
  }
  for (const bool fresh : {false, true}) {
    ExpectServed(ForHopper({.source = Source::kCache, .format = "bf16", .fresh = fresh},
                           {{70, 331}, {20, 20}, {33, 161}}));
  }
}

TEST_F(Hopper, TakesAFirstPromptOfACompressedCache) {
  ExpectServed(
      ForHopper({.source = Source::kCache, .format = "fib4", .fresh = true}, {{150, 150}}));
}

TEST_F(Hopper, FollowsEachRuleOfPosition) {
  for (const Scoring& scoring : {Scoring{.flags = KVS_ATTEND_NOT_CAUSAL},
                                 {.window = 1},
                                 {.window = 150, .sinks = true},
                                 {.flags = KVS_ATTEND_CHUNK_REVEALS, .chunk = 50},
                                 {.padded = true},
                                 {.flags = KVS_ATTEND_DETERMINISTIC, .window = 300},
                                 {.splits = 3}}) {
    for (const Source source : {Source::kPacked, Source::kPaged})
      ExpectServed(ForHopper({source, "f16", 16}, {{75, 401}, {20, 60}}, scoring, {1, 2, 64}));
  }
}

TEST_F(Hopper, DecodesLargeGroups) {
  for (const int64_t group : {20, 64, 136})
    ExpectServed(ForHopper({Source::kPaged, "bf16"}, {{1, 700}, {1, 1}}, {}, {1, group, 128}));
}

TEST_F(Hopper, WritesEachTypeOfOutput) {
  for (const Type type : {Type::kF16, Type::kBf16}) {
    Scenario scenario =
        ForHopper({Source::kDense, type == Type::kF16 ? "f16" : "bf16"}, {{40, 140}, {40, 77}});
    scenario.form = {true, type, type};
    ExpectServed(scenario);
  }
}

// As PyTorch keeps them: [batch, heads, tokens, dim].
TEST_F(Hopper, TakesHeadMajorTensors) {
  Random random(5);
  const Array numbers = Gaussian({2, 3, 70, 64}, random);
  const auto attend = [&](uint64_t flags) {
    Tensor input(numbers, Type::kF16);
    Tensor output(Shape{2, 70, 3, 64});
    int64_t shape[] = {2, 70, 3, 64};
    int64_t strides[] = {int64_t{3} * 70 * 64, 64, int64_t{70} * 64, 1};
    kvs_tensor view = *input.get();
    view.shape = shape;
    view.strides = strides;
    auto keys = Sized<kvs_keys>();
    keys.keys = keys.values = &view;
    auto options = Sized<kvs_attend_options>();
    options.flags = flags;
    options.scale = 0.02F;
    Must(kvs_attention(context(), &view, nullptr, &keys, &options, output.get(), nullptr));
    return output.Read().data;
  };
  const std::vector<float> found = attend(KVS_ATTEND_HOPPER);
  const std::vector<float> expected = attend(KVS_ATTEND_NAIVE);
  for (size_t i = 0; i < found.size(); ++i) ASSERT_NEAR(found[i], expected[i], 2e-3) << i;
  EXPECT_NE(found, attend(0));
}

TEST_F(Hopper, KeepsHugeLogitsFinite) {
  const Scenario scenario = ForHopper({Source::kDense, "f16"}, {{40, 200}}, {.scale = 1e12F});
  PlacedCall call(context(), scenario);
  Must(call.Attend());
  EXPECT_TRUE(call.MatchesReference());
}

TEST_F(Hopper, LeavesOtherCallsToOtherKernels) {
  const std::vector<Prompt> prefill = {{40, 140}};
  const Storage dense{Source::kDense, "f16"};
  for (const Scenario& scenario :
       {ForHopper(dense, {{1, 140}}), ForHopper(dense, prefill, {.mask = "b1qk"}),
        ForHopper(dense, prefill, {.alibi = true}), ForHopper(dense, prefill, {.softcap = 5}),
        ForHopper(dense, prefill, {.scale = -0.1F}), ForHopper(dense, prefill, {}, {1, 2, 20}),
        ForHopper({Source::kDense, "f32"}, prefill),
        ForHopper({Source::kPaged, "f16", 12}, prefill),
        ForHopper({Source::kDense, "f16", 64, Layout::kTransposed}, prefill),
        ForHopper({Source::kDense, "f16", 64, Layout::kReversedRows}, prefill),
        ForHopper({Source::kCache, "fib4"}, prefill)}) {
    EXPECT_TRUE(Holds(context(), scenario));
    EXPECT_FALSE(RunsHopper(scenario)) << Describe(scenario);
  }
}

TEST_F(Hopper, CanBeSwitchedOff) {
  auto options = Sized<kvs_context_options>();
  options.disabled_kernels = KVS_KERNELS_HOPPER;
  const Context without = MakeContext(options);
  EXPECT_FALSE(RunsHopper(ForHopper({Source::kDense, "f16"}, {{40, 140}}), without.get()));
}

TEST(HopperFlag, ChangesNoAnswerOnAnyDevice) {
  const Context context = MakeContext();
  const Scenario scenario = ForHopper({Source::kPaged, "bf16"}, {{40, 140}});
  EXPECT_TRUE(Holds(context.get(), scenario));

  PlacedCall call(context.get(), scenario);
  kvs_plan_shape shape = TightShape(scenario);
  shape.flags = 0;
  EXPECT_TRUE(Fails(PlannedCall(call, DeviceOf(context.get()), shape).Run(), KVS_INVALID_ARGUMENT,
                    {"options.flags", "optional GPU kernel"}));
}

TEST(HopperFlag, PlansSayWhetherItServes) {
  const auto kernel = [](const char* architecture, const Scenario& scenario, uint64_t disabled) {
    auto device = Sized<kvs_device_info>();
    device.type = KVS_DEVICE_CUDA;
    device.architecture = architecture;
    device.processors = 132;
    device.disabled_kernels = disabled;
    return std::string(Plan(device, TightShape(scenario)).Info().kernel);
  };
  Scenario prefill = ForHopper({Source::kDense, "bf16"}, {{512, 512}});
  EXPECT_EQ(kernel("sm_90", prefill, 0), "sm_90 hopper bf16 bf16 (else prefill)");
  EXPECT_EQ(kernel("sm_90", prefill, KVS_KERNELS_HOPPER), "sm_90 prefill bf16 bf16");
  EXPECT_EQ(kernel("sm_100", prefill, 0), "sm_100 prefill bf16 bf16");
  prefill.scoring.flags = 0;
  EXPECT_EQ(kernel("sm_90", prefill, 0), "sm_90 prefill bf16 bf16");
  const auto decode = [](int64_t group) {
    return ForHopper({Source::kPaged, "f16"}, {{1, 512}}, {}, {1, group, 128});
  };
  EXPECT_EQ(kernel("sm_90", decode(16), 0), "sm_90 warp_decode f16 f16");
  EXPECT_EQ(kernel("sm_90", decode(17), 0), "sm_90 hopper f16 f16 (else warp_decode)");
}

}  // namespace
}  // namespace kvsift::test
