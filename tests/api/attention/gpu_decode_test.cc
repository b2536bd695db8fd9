// A GPU's loop over sealed fib4 pages, position offsets in decode, and shared prefixes.
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <iterator>
#include <numeric>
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

// `count` sequences that have their first `shared` tokens in common.
std::vector<Prompt> Forks(int count, int64_t shared) {
  std::vector<Prompt> prompts(count, {1, shared + 3, shared});
  prompts.front().shared = 0;
  return prompts;
}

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

TEST_F(GpuDecode, JoinsNestedPrefixesOfEverySize) {
  const std::vector<Prompt> nested = {{1, 1100},         {1, 650, 640},   {2, 1040, 1030},
                                      {1, 200},          {0, 640, 640},   {1, 1035, 1030, 2},
                                      {40, 700, 640, 1}, {4, 642, 641, 1}};
  for (const char* format : {"fib4", "bf16", "f32"}) {
    const Storage storage{.source = Source::kCache, .format = format, .fresh = format[1] != '3'};
    for (const Scoring& scoring : {Scoring{.sinks = true, .softcap = 3, .splits = 3},
                                   {.flags = KVS_ATTEND_TREE, .mask = "b1qk"}})
      EXPECT_TRUE(Holds(context(), {storage, nested, scoring, {1, 2, 64}}));
  }
  // More rows than any block has.
  EXPECT_TRUE(Holds(context(), {{Source::kCache, "fib4"}, Forks(35, 512), {}, {1, 4, 64}}));
}

class DecodeLogs : public EmulatorTest {
 protected:
  void TearDown() override { std::remove(log_.c_str()); }

  // What the emulator logs of a call, which must be right.
  template <class Entry>
  std::vector<Entry> Logged(const char* variable, const Scenario& scenario) const {
    const EmulatorVariable logging(variable, log_);
    const Context own = MakeContext();
    PlacedCall call(own.get(), scenario);
    Must(kvs_context_check(own.get(), nullptr));
    std::remove(log_.c_str());
    Must(call.Attend());
    EXPECT_TRUE(call.MatchesReference()) << Describe(scenario);
    std::ifstream lines(log_);
    return {std::istream_iterator<Entry>(lines), std::istream_iterator<Entry>()};
  }

 private:
  std::string log_ = testing::TempDir() + "kvsift_decode_" + std::to_string(getpid());
};

TEST_F(DecodeLogs, OffsetsKeepTheKernels) {
  const Storage storages[] = {
      {.source = Source::kMixed, .format = "fib4", .marks = {.run = 5}},
      {.source = Source::kMixed, .format = "fib2", .marks = {.run = 1, .interleaved = true}},
      {.source = Source::kPaged, .format = "bf16", .slots = 24, .marks = {.run = 7}}};
  for (const Storage& storage : storages) {
    Scenario scenario{storage, {{1, 900}, {3, 400}}, {.splits = 2}, {1, 2, 64}};
    const auto kernels = [&] {
      const auto names = Logged<std::string>("LAUNCH_LOG", scenario);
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

// On NVIDIA, keys and values reach the fast kernels only through asynchronous copies.
TEST_F(DecodeLogs, ASharedPrefixIsReadOnce) {
  if (DeviceOf(context()).type != KVS_DEVICE_CUDA) GTEST_SKIP() << "it is not NVIDIA's";
  constexpr int64_t kShared = 1536;
  constexpr int64_t kDim = 128;
  for (const auto& pages : {std::pair{"fib4", kDim / 2}, {"f16", 2 * kDim}}) {
    const char* const format = pages.first;
    const int64_t row_bytes = pages.second;
    const auto prefixes_read = [&](int count, uint64_t flags = 0) {
      const auto bytes = Logged<int64_t>(
          "COPY_LOG",
          {{Source::kCache, format}, Forks(count, kShared), {.flags = flags}, {1, 4, kDim}});
      return std::accumulate(bytes.begin(), bytes.end(), int64_t{0}) / (2 * row_bytes * kShared);
    };
    // Their rows fit the warps' kernel, the tiled decode kernel, and prefill's.
    for (const int count : {2, 4, 16}) EXPECT_EQ(prefixes_read(count), 1) << format << count;
    EXPECT_GE(prefixes_read(4, KVS_ATTEND_DETERMINISTIC), 4) << format;
  }
}

}  // namespace
}  // namespace kvsift::test
