// The kernel that a plan or a layer names is the one that the emulator saw launched.
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "support/emulator.h"
#include "support/errors.h"

namespace kvsift::test {
namespace {

using Names = std::set<std::string>;

class KernelNames : public EmulatorTest {
 protected:
  static constexpr int64_t kDecoding = 1;
  static constexpr int64_t kPrefilling = 33;  // The fewest queries that do not decode.

  void TearDown() override { std::remove(log_.c_str()); }

  static Context LoggingContext(uint64_t disabled_kernels = 0) {
    auto options = Sized<kvs_context_options>();
    options.disabled_kernels = disabled_kernels;
    return MakeContext(options);
  }

  // The attention kernels that `run` launches.
  template <class Run>
  Names Launched(const Run& run) const {
    std::remove(log_.c_str());
    Must(run());
    const Names attention = {"naive", "prefill", "decode", "warp_decode", "hopper"};
    Names launched;
    std::ifstream lines(log_);
    for (std::string name; lines >> name;) {
      if (attention.contains(name)) launched.insert(name);
    }
    return launched;
  }

  // The kernels in a report, in order: "sm_90 decode-small/naive f16 f16" has decode and naive.
  static std::vector<std::string> Reported(std::string report) {
    for (char& letter : report) {
      if (letter == '/' || letter == '-' || letter == ')') letter = ' ';
    }
    std::vector<std::string> kernels;
    std::istringstream words(report);
    for (std::string word; words >> word;) {
      if (word == "naive" || word == "prefill" || word == "hopper" || word.ends_with("decode"))
        kernels.push_back(word);
    }
    return kernels;
  }

  static Scenario Case(Storage storage, int64_t queries, Heads heads, Scoring scoring = {}) {
    const Type type = storage.format == "bf16" ? Type::kBf16 : Type::kF16;
    return {std::move(storage), {{queries, 70}}, std::move(scoring), heads, {.input_type = type}};
  }

  // Expects the plan's kernel at `place` in its report to run alone, with and without the plan.
  std::string ExpectPlannedKernelRuns(kvs_context* context, const Scenario& scenario,
                                      size_t place = 0) const {
    SCOPED_TRACE(Describe(scenario));
    PlacedCall call(context, scenario);
    const PlannedCall planned(call);
    std::string name = Reported(planned.plan.Info().kernel).at(place);
    EXPECT_EQ(Launched([&] { return planned.Run(); }), Names{name});
    EXPECT_EQ(Launched([&] { return call.Attend(); }), Names{name});
    return name;
  }

  // A compressed layer names the kernels of its sealed pages. Its newest are in f16.
  void ExpectLayersKernelsRun(kvs_context* context, const std::string& format, Heads heads) const {
    for (const int64_t queries : {kDecoding, kPrefilling}) {
      const Scenario scenario = Case({Source::kCache, format}, queries, heads);
      SCOPED_TRACE(Describe(scenario));
      const auto named = [&](const std::string& stored) {
        kvs_layer layer = LayerOf(scenario);
        layer.keys = layer.values = stored.c_str();
        return Reported(Cache(context, {layer}).Info().kernel).at(queries == kDecoding ? 0 : 1);
      };
      Names expected = {named(format)};
      if (format.starts_with("fib") || format == "fp8") expected.insert(named("f16"));
      PlacedCall call(context, scenario);
      EXPECT_EQ(Launched([&] { return call.Attend(); }), expected);
      if (heads.values != Values::kOwn) continue;
      const Plan plan(DeviceOf(context), TightShape(scenario));
      EXPECT_EQ(Reported(plan.Info().kernel).at(0), named(format));
    }
  }

 private:
  std::string log_ = testing::TempDir() + "kvsift_launches_" + std::to_string(getpid());
  // Set throughout, since every new context makes the emulator read it again.
  EmulatorVariable logging_{"LAUNCH_LOG", log_};
};

TEST_F(KernelNames, OfPlansFollowFormatsAndHeadSizes) {
  const Context own = LoggingContext();
  Names seen;
  for (const char* format : {"f32", "f16", "bf16", "fp8"}) {
    for (const Heads heads : {Heads{1, 1, 20}, {1, 1, 40}, {1, 1, 64}, {1, 1, 128, 64}}) {
      for (const int64_t queries : {kDecoding, kPrefilling}) {
        seen.insert(
            ExpectPlannedKernelRuns(own.get(), Case({Source::kPaged, format, 16}, queries, heads)));
      }
    }
  }
  Names expected = {"naive", "prefill", "decode"};
  if (DeviceOf(context()).type == KVS_DEVICE_CUDA) expected.insert("warp_decode");
  EXPECT_EQ(seen, expected);
  const Scenario naive =
      Case({Source::kDense, "f16"}, kDecoding, {1, 1, 64}, {.flags = KVS_ATTEND_NAIVE});
  EXPECT_EQ(ExpectPlannedKernelRuns(own.get(), naive), "naive");
}

TEST_F(KernelNames, OfLayersFollowFormatsAndHeadSizes) {
  const Context own = LoggingContext();
  for (const char* format : {"f32", "bf16", "fp8", "fib1", "fib4", "fib8", "fib(4,32)"})
    ExpectLayersKernelsRun(own.get(), format, {1, 1, 64});
  for (const Heads heads : {Heads{1, 1, 96}, {1, 1, 256}, {1, 1, 64, 32, Values::kSlice}})
    ExpectLayersKernelsRun(own.get(), "fib4", heads);
}

TEST_F(KernelNames, FollowDisabledFamilies) {
  for (const uint64_t disabled : {KVS_KERNELS_DECODE, KVS_KERNELS_PREFILL}) {
    const Context own = LoggingContext(disabled);
    ExpectLayersKernelsRun(own.get(), "fib4", {1, 1, 64});
    for (const int64_t queries : {kDecoding, kPrefilling}) {
      const Scenario scenario = Case({Source::kDense, "f16"}, queries, {1, 1, 64});
      EXPECT_EQ(ExpectPlannedKernelRuns(own.get(), scenario) == "naive",
                (queries == kDecoding) == (disabled == KVS_KERNELS_DECODE));
    }
  }
}

TEST_F(KernelNames, FollowRequestsForHopper) {
  if (DeviceOf(context()).architecture != std::string("sm_90")) GTEST_SKIP() << "it is no Hopper";
  const auto asking = [](Storage storage, int64_t queries, Heads heads, Scoring scoring = {}) {
    scoring.flags = KVS_ATTEND_HOPPER;
    return Case(std::move(storage), queries, heads, std::move(scoring));
  };
  const Storage dense{Source::kDense, "f16"};
  const Scenario prefill = asking(dense, kPrefilling, {1, 1, 64});
  Must(PlacedCall(context(), prefill).Attend());  // The self-check launches kernels too.
  const Context own = LoggingContext();
  const auto runs = [&](const Scenario& scenario, size_t place = 0) {
    return ExpectPlannedKernelRuns(own.get(), scenario, place);
  };
  EXPECT_EQ(runs(prefill), "hopper");
  EXPECT_EQ(runs(asking({Source::kPaged, "bf16", 16}, kDecoding, {1, 17, 64})), "hopper");

  // The shape rules these out.
  EXPECT_EQ(runs(asking(dense, kDecoding, {1, 16, 64})), "warp_decode");
  EXPECT_EQ(runs(asking(dense, kPrefilling, {1, 1, 20})), "naive");
  EXPECT_EQ(runs(asking({Source::kDense, "fp8"}, kPrefilling, {1, 1, 64})), "prefill");
  EXPECT_EQ(ExpectPlannedKernelRuns(LoggingContext(KVS_KERNELS_HOPPER).get(), prefill), "prefill");

  // A plan cannot see what rules these out, so they run the second kernel that it names.
  Scenario f32_queries = prefill;
  f32_queries.form.input_type = Type::kF32;
  EXPECT_EQ(runs(f32_queries, 1), "prefill");
  EXPECT_EQ(runs(asking({Source::kPaged, "f16", 12}, kPrefilling, {1, 1, 64}), 1), "prefill");
  EXPECT_EQ(runs(asking(dense, kPrefilling, {1, 1, 64}, {.alibi = true}), 1), "prefill");
  EXPECT_EQ(runs(asking(dense, kDecoding, {1, 17, 64}, {.softcap = 5}), 1), "warp_decode");
}

}  // namespace
}  // namespace kvsift::test
