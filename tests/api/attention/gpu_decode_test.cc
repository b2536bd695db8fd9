// A GPU's loop over sealed fib4 pages, and position offsets in decode.
#include <gtest/gtest.h>

#include <set>
#include <string>
#include <vector>

#include "support/attention_case.h"
#include "support/emulator.h"
#include "support/errors.h"
#include "support/scenario_list.h"

namespace kvsift::test {
namespace {

using GpuDecode = GpuTest;

// One block has all the keys, so that each warp goes round its stages.
TEST_F(GpuDecode, StreamsEachWidthAndNumberOfRows) {
  for (const int64_t dim : {64, 128, 256}) {
    for (const int64_t group : {4, 7}) {
      EXPECT_TRUE(Holds(context(),
                        {{Source::kMixed, "fib4"}, {{1, 1500}}, {.splits = 1}, {1, group, dim}}));
    }
  }
}

TEST_F(GpuDecode, StreamsTilesThatAreNotClear) {
  for (const Scoring& scoring : {Scoring{.window = 1111, .padded = true, .softcap = 2, .splits = 1},
                                 {.alibi = true, .splits = 1},
                                 {.mask = "bhqk", .splits = 1}}) {
    EXPECT_TRUE(
        Holds(context(), {{Source::kCache, "fib4"}, {{1, 1300}, {3, 900}}, scoring, {1, 2, 64}}));
  }
}

// A tile keeps the maximum and the unit of those before it, unless its weights outgrow them.
TEST_F(GpuDecode, StreamsSharpScoresAndOutliers) {
  using enum Distribution;
  for (const Distribution distribution : {kHeavyTails, kOffsets, kHighPeaks, kSlowRise}) {
    for (const float scale : {0.0F, 1.0F}) {
      EXPECT_TRUE(Holds(context(), {{Source::kCache, "fib4"},
                                    {{1, 1500}},
                                    {.scale = scale, .splits = 1},
                                    {1, 4, 64},
                                    {},
                                    distribution}));
    }
  }
}

using DecodeLogs = EmulatorTest;

TEST_F(DecodeLogs, OffsetsKeepTheKernels) {
  const EmulatorLog log("LAUNCH_LOG");
  const Context own = MakeContext();
  const Storage storages[] = {
      {.source = Source::kMixed, .format = "fib4", .marks = {.run = 5}},
      {.source = Source::kMixed, .format = "fib2", .marks = {.run = 1, .interleaved = true}},
      {.source = Source::kPaged, .format = "bf16", .slots = 24, .marks = {.run = 7}}};
  for (const Storage& storage : storages) {
    Scenario scenario{storage, {{1, 900}, {3, 400}}, {.splits = 2}, {1, 2, 64}};
    const auto kernels = [&] {
      PlacedCall call(own.get(), scenario);
      const auto names = log.During<std::string>([&] {
        Must(call.Attend());
        EXPECT_TRUE(call.MatchesReference()) << Describe(scenario);
      });
      std::set<std::string> distinct(names.begin(), names.end());
      std::erase_if(distinct,
                    [](auto& name) { return name != "naive" && !name.ends_with("decode"); });
      return distinct;
    };
    const std::set<std::string> turned = kernels();
    scenario.storage.marks = {};
    EXPECT_EQ(turned, kernels());
    EXPECT_FALSE(turned.contains("naive"));
  }
}

}  // namespace
}  // namespace kvsift::test
