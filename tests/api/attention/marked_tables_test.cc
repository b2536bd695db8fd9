// Slot masks and position offsets in a caller's page table.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "support/errors.h"
#include "support/outliers.h"
#include "support/plan.h"
#include "support/scenario_list.h"
#include "support/sealed_pool.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(MarkedTables);
using BadMarks = ContextTest;

constexpr Marks kBothMarks{.slot_masks = true, .run = 2};

Storage MarkedPool(const char* format, int64_t slots, Marks marks = kBothMarks) {
  return {.source = Source::kPaged, .format = format, .slots = slots, .marks = marks};
}

Storage MarkedMixture(const char* format, Marks marks = kBothMarks) {
  return {.source = Source::kMixed, .format = format, .index = "fib1", .marks = marks};
}

// Hidden slots hold NaN, and entries that show nothing hold -1.
TEST_P(MarkedTables, MatchTheReferenceInEveryKindOfPage) {
  Storage scaled = MarkedPool("fp8", 16);
  scaled.scales = Scales::kPerToken;
  Storage transposed = MarkedPool("f16", 32);
  transposed.layout = Layout::kTransposed;
  for (const Storage& storage :
       {MarkedPool("f32", 64), MarkedPool("f32", 7, {true, 3, true}),
        MarkedPool("f16", 1, {true, 50}), MarkedPool("f32", 16, {.slot_masks = true}),
        MarkedPool("f32", 100, {.run = 1}), scaled, transposed, MarkedMixture("fib4"),
        MarkedMixture("fib8", {true, 1, true}), MarkedMixture("f16")}) {
    EXPECT_TRUE(Holds(context(), {storage, {{1, 650}, {0, 5}, {2, 0}, {7, 3}, {26, 270}}}));
  }
}

TEST_P(MarkedTables, HiddenSlotsKeepTheirPositionsHeavy) {
  const Scoring scorings[] = {
      {.window = 150, .alibi = true, .sinks = true, .softcap = 3},
      {.flags = KVS_ATTEND_NOT_CAUSAL, .mask = "1qk"},
      {.flags = KVS_ATTEND_NOT_CAUSAL, .mask = "hqk", .mask_type = Type::kF32, .splits = 3},
      {.flags = KVS_ATTEND_MASK_REVEALS, .window = 40, .mask = "b1qk"},
      {.flags = KVS_ATTEND_TREE, .mask = "b1qk"},
      {.flags = KVS_ATTEND_NAIVE, .chunk = 200, .padded = true}};
  for (const Scoring& scoring : scorings) {
    for (const Storage& storage : {MarkedPool("f32", 24), MarkedMixture("fib4")})
      EXPECT_TRUE(Holds(context(), {storage, {{1, 520}, {9, 331}}, scoring}));
  }
}

TEST_P(MarkedTables, TurnBf16QueriesAndLatentKeys) {
  EXPECT_TRUE(
      Holds(context(), {MarkedPool("bf16", 64), {{20, 200}}, {}, {}, {.input_type = Type::kBf16}}));
  for (const Storage& storage : {MarkedPool("f32", 64), MarkedMixture("fib4", {true, 1, true})})
    EXPECT_TRUE(
        Holds(context(), {storage, {{1, 400}, {3, 333}}, {}, {1, 4, 96, 64, Values::kSlice}}));
}

TEST_P(MarkedTables, ASequenceThatShowsNothingGivesZeros) {
  Problem problem({MarkedPool("f32", 64), {{2, 200}}});
  std::ranges::fill(problem.prompts[0].slot_masks, 0);
  PlacedCall call(context(), problem);
  Must(call.Attend());
  EXPECT_TRUE(AllNear(call.Results()[0].output, 0, 0));
  EXPECT_EQ(call.Results()[0].lse.data, std::vector<float>(8, -kInf));
}

TEST_P(MarkedTables, FullMasksAndZeroOffsetsChangeNoBit) {
  // A GPU takes marks in its general kernel.
  const Scoring scoring{.flags = GpuUnderTest() != nullptr ? KVS_ATTEND_NAIVE : uint64_t{0}};
  for (Storage storage : {MarkedPool("f16", 16), MarkedMixture("fib4")}) {
    Problem problem({storage, {{1, 500}, {12, 300}}, scoring});
    for (PromptData& data : problem.prompts) {
      std::ranges::fill(data.slot_masks, -1);
      std::ranges::fill(data.offsets, 0);
    }
    PlacedCall marked(context(), problem);
    storage.marks = {};
    PlacedCall plain(context(), {storage, problem.scenario.prompts, scoring});
    Must(marked.Attend());
    Must(plain.Attend());
    EXPECT_TRUE(Identical(marked.Results(), plain.Results()));
  }
}

TEST_P(MarkedTables, SharedPagesAreJoinedOnlyUnderEqualMarks) {
  for (const Storage& storage : {MarkedPool("f32", 64), MarkedMixture("fib4")}) {
    Problem problem({storage, {{1, 800}, {1, 801, 768}, {2, 802, 768}, {1, 803, 768}}});
    problem.prompts[2].slot_masks[6] = 0xF0F0;
    problem.prompts[3].offsets[4] += 9;
    PlacedCall call(context(), problem);
    Must(call.Attend());
    EXPECT_TRUE(call.MatchesReference());
  }
}

// As after a context shift that moved half of a page's cells. Divisors differ within a pair of
// channels, so they must meet the query after it has turned.
TEST_P(MarkedTables, OneLevelledPageIsListedForEachDistance) {
  const kvs_layer layer = Layer(2, 32, "fib8");
  const Tokens given = StretchedTokens(layer, kPage, 12, random());
  SealedPool pool(context(), layer, 1, SealedPool(context(), layer, 1).FitDivisors(given.keys));
  Must(pool.TrySeal(given));
  const Rope rope(16);
  Tokens moved = pool.Read();
  for (int64_t slot = 0; slot < kPage; ++slot) {
    for (const int64_t head : {0, 1})
      rope.Turn(moved.keys.Vector(slot, head), slot % 2 == 0 ? -2 : 3000);
  }

  Inputs inputs;
  const kvs_rope fields = rope.Fields();
  auto keys = Sized<kvs_keys>();
  keys.keys = keys.values = inputs.Add(Shape{1, kPage, 2, 32});
  keys.format = pool.format();
  keys.sealed = pool.bytes().get();
  keys.lengths = inputs.AddIntegers({2 * kPage});
  keys.page_table = inputs.Add(Shape{1, 2}, Shape{KVS_SEALED_PAGE, KVS_SEALED_PAGE}, Type::kInt32);
  constexpr int64_t kEvenSlots = 0x5555555555555555;
  keys.slot_masks = inputs.Add(Shape{1, 2}, Shape{kEvenSlots, ~kEvenSlots}, Type::kInt64);
  keys.position_offsets = inputs.Add(Shape{1, 2}, Shape{-2, 3000}, Type::kInt32);
  keys.rope = &fields;
  const Array query = Gaussian({1, 4, 32}, random()).Scaled(0.3F);
  const Tensor output(query.shape);
  Must(kvs_attention(context(), inputs.Add(query), nullptr, &keys, nullptr, output.get(), nullptr));
  EXPECT_LT(RelativeError(output.Read(), ReferenceAttention(query, moved).output),
            KernelTolerance(layer));
}

TEST_P(MarkedTables, APlanKeepsTheFrequenciesUntilItsPartsRun) {
  if (GpuUnderTest() != nullptr) GTEST_SKIP() << "only a CPU's plan has parts";
  PlacedCall call(context(), {MarkedPool("f32", 64), {{1, 400}}});
  const std::vector<Attended> expected = call.problem.Expected();
  const PlannedCall planned(call);
  Must(planned.Begin());
  std::ranges::fill(call.problem.rope.frequencies, 0);
  for (int64_t part = 0; part < planned.plan.Info().parts; ++part) Must(planned.RunPart(part));
  EXPECT_TRUE(call.Gave(expected));
}

TEST_F(BadMarks, MasksAndOffsetsMustFitTheTable) {
  PlacedCall call(context(), {MarkedPool("f32", 64), {{1, 100}}});
  const kvs_keys good = call.keys;
  const auto refused = [&](std::initializer_list<std::string_view> words) {
    EXPECT_TRUE(Invalid(call.Attend(), words));
    call.keys = good;
  };
  call.keys.slot_masks = good.position_offsets;
  refused({"slot_masks", "int32", "int64"});
  call.keys.position_offsets = good.slot_masks;
  refused({"position_offsets", "int32", "int64"});
  call.keys.slot_masks = call.inputs.Add(Shape{1, 2}, Type::kInt64);
  refused({"slot_masks", "[count, width]"});
  call.keys.keys = call.keys.values = call.inputs.Add(Shape{3, 65, 2, 32});
  refused({"65 slots", "slot_masks"});
  call.keys.rope = nullptr;
  refused({"rope", "position_offsets"});
  call.keys.keys = call.keys.values = call.inputs.Add(Shape{1, 100, 2, 32});
  call.keys.page_table = nullptr;
  refused({"slot_masks", "page_table"});
  EXPECT_TRUE(call.Unwritten());
}

TEST_F(BadMarks, RopeMustFitTheKeys) {
  PlacedCall call(context(),
                  {MarkedPool("f32", 64), {{1, 100}}, {}, {1, 2, 48, 32, Values::kSlice}});
  const auto attend = [&](kvs_rope rope) {
    call.keys.rope = &rope;
    return call.Attend();
  };
  const std::vector<double> ones(8, 1);
  constexpr uint64_t kSize = sizeof(kvs_rope);
  EXPECT_TRUE(Invalid(attend({kSize, ones.data(), 8, 31, 0}), {"rope.start", "values"}));
  for (const int64_t start : {int64_t{33}, int64_t{-1}, INT64_MAX})
    EXPECT_TRUE(Invalid(attend({kSize, ones.data(), 8, start, 0}), {"rope", "key_dim = 48"}));
  for (const int64_t count : {int64_t{0}, int64_t{-1}, INT64_MAX})
    EXPECT_TRUE(Invalid(attend({kSize, ones.data(), count, 32, 0}), {"rope.frequency_count"}));
  EXPECT_TRUE(Invalid(attend({kSize, nullptr, 8, 32, 0}), {"rope.frequencies", "null"}));
  EXPECT_TRUE(Invalid(attend({kSize, ones.data(), 8, 32, 2}), {"rope.flags"}));
  EXPECT_TRUE(Invalid(attend({0, ones.data(), 8, 32, 0}), {"rope.struct_size"}));
  for (const double bad : {std::nan(""), HUGE_VAL, -1e7})
    EXPECT_TRUE(Invalid(attend({kSize, &bad, 1, 32, 0}), {"rope.frequencies[0]"}));
  EXPECT_TRUE(call.Unwritten());
}

TEST_F(BadMarks, AnEntryThatShowsASlotIsChecked) {
  Problem problem({MarkedPool("f32", 64), {{1, 100}}});
  problem.prompts[0].slot_masks = {0, -1};
  PlacedCall call(context(), problem);
  call.keys.slot_masks = call.inputs.Add(Shape{1, 3}, Shape{4, -1, 0}, Type::kInt64);
  EXPECT_TRUE(call.FindsOutOfRange("page"));
}

TEST_F(BadMarks, AGpusPlanMustNameTheGeneralKernel) {
  if (GpuUnderTest() == nullptr) GTEST_SKIP() << "KVSIFT_TEST_DEVICE names no GPU";
  PlacedCall call(context(), {MarkedPool("f16", 64), {{1, 100}}});
  kvs_plan_shape shape = TightShape(call.problem.scenario);
  shape.flags = 0;
  EXPECT_TRUE(Invalid(PlannedCall(call, DeviceOf(context()), shape).Run(),
                      {"slot_masks", "KVS_ATTEND_NAIVE"}));
}

}  // namespace
}  // namespace kvsift::test
