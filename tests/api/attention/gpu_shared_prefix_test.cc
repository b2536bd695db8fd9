// A GPU reads a batch's shared prefixes once: in a cache, in a caller's pool, and in a step's
// graph.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <vector>

#include "api/stepper.h"
#include "api/streams.h"
#include "support/emulator.h"
#include "support/errors.h"
#include "support/plan.h"
#include "support/scenario_list.h"

namespace kvsift::test {
namespace {

using GpuSharing = GpuTest;

// `count` sequences that have their first `shared` tokens in common.
std::vector<Prompt> Forks(int count, int64_t shared) {
  std::vector<Prompt> prompts(count, {1, shared + 3, shared});
  prompts.front().shared = 0;
  return prompts;
}

TEST_F(GpuSharing, JoinsNestedPrefixesOfEverySize) {
  const std::vector<Prompt> nested = {{1, 1100},         {1, 650, 640},   {2, 1040, 1030},
                                      {1, 200},          {0, 640, 640},   {1, 1035, 1030, 2},
                                      {40, 700, 640, 1}, {4, 642, 641, 1}};
  for (const Storage& storage :
       {Storage{.source = Source::kCache, .format = "fib4", .fresh = true},
        {Source::kCache, "f32"},
        {Source::kPaged, "bf16", 24},
        {.source = Source::kMixed, .format = "fib4", .marks = {.run = 7}}}) {
    for (const Scoring& scoring : {Scoring{.alibi = true, .sinks = true, .softcap = 3, .splits = 3},
                                   {.mask = "bhqk"},
                                   {.flags = KVS_ATTEND_TREE, .mask = "b1qk"}})
      EXPECT_TRUE(Holds(context(), {storage, nested, scoring, {1, 2, 64}}));
  }
  // More rows than any block has.
  EXPECT_TRUE(Holds(context(), {{Source::kCache, "fib4"}, Forks(35, 512), {}, {1, 4, 64}}));
}

TEST_F(GpuSharing, TakesMoreLevelsAndSequencesThanItsKernelHolds) {
  std::vector<Prompt> chain = {{1, 300}};
  for (size_t link = 0; link < 6; ++link)
    chain.push_back({1, chain[link].keys + 256, chain[link].keys - 20, link});
  for (const std::vector<Prompt>& prompts : {chain, Forks(515, 256)}) {
    EXPECT_TRUE(Holds(context(),
                      {{Source::kPaged, "f16", 16}, prompts, {}, {1, 1, 8}, {.batch_axis = true}}));
  }
}

// On NVIDIA, keys and values reach the fast kernels only through asynchronous copies.
class SharedReads : public EmulatorTest {
 protected:
  static constexpr int64_t kShared = 1536;
  static constexpr int64_t kDim = 128;

  void SetUp() override {
    EmulatorTest::SetUp();
    if (IsSkipped()) return;
    if (DeviceOf(context()).type != KVS_DEVICE_CUDA) GTEST_SKIP() << "it is not NVIDIA's";
    MakeContext();
  }

  // How many prefixes the kernels of `call` read, to the nearest.
  template <class Call>
  int64_t PrefixesRead(const std::string& format, const Call& call, void* stream = nullptr) const {
    Must(kvs_context_check(context(), stream));
    const auto bytes = log_.During<int64_t>([&] {
      call();
      Must(kvs_context_check(context(), stream));
    });
    const int64_t token_bytes = format == "fib4" ? kDim : 4 * kDim;
    return std::lround(std::accumulate(bytes.begin(), bytes.end(), 0.0) /
                       static_cast<double>(token_bytes * kShared));
  }

  int64_t PrefixesRead(const Storage& storage, int count, const Scoring& scoring = {}) const {
    const Scenario scenario{storage, Forks(count, kShared), scoring, {1, 4, kDim}};
    PlacedCall call(context(), scenario);
    const int64_t read = PrefixesRead(storage.format, [&] { Must(call.Attend()); });
    EXPECT_TRUE(call.MatchesReference()) << Describe(scenario);
    return read;
  }

 private:
  EmulatorLog log_{"COPY_LOG"};
};

TEST_F(SharedReads, OfACacheAndOfACallersPool) {
  for (const Storage& storage : {Storage{Source::kCache, "fib4"}, {Source::kPaged, "f16", 16}}) {
    // Their rows fit the warps' kernel, the tiled decode kernel, and prefill's.
    for (const int count : {2, 4, 16})
      EXPECT_EQ(PrefixesRead(storage, count), 1) << storage.format << count;
    EXPECT_GE(PrefixesRead(storage, 4, {.flags = KVS_ATTEND_DETERMINISTIC}), 4) << storage.format;
  }
}

TEST_F(SharedReads, UnderAlibiAndMaskTensors) {
  for (const Scoring& scoring :
       {Scoring{.alibi = true}, {.mask = "bhqk", .mask_type = Type::kF32}}) {
    EXPECT_EQ(PrefixesRead({Source::kCache, "f16"}, 3, scoring), 1);
    EXPECT_EQ(PrefixesRead({Source::kPaged, "f16"}, 6, scoring), 1);
  }
}

TEST_F(SharedReads, OfAPlannedCall) {
  const Scenario scenario{{Source::kPaged, "f16"}, Forks(5, kShared), {}, {1, 4, kDim}};
  PlacedCall call(context(), scenario);
  const PlannedCall planned(call);
  EXPECT_EQ(PrefixesRead("f16", [&] { Must(planned.Run()); }), 1);
  EXPECT_TRUE(call.MatchesReference());
}

TEST_F(SharedReads, OfAStepAndOfItsGraphAsTheSharingChanges) {
  Stepper stepper(context(), {Layer(1, kDim, "f16")}, {.max_batch = 9, .max_keys = 2 * kShared});
  const OwnStream stream(context());
  Twins first = stepper.NewTwins(kShared);
  Twins second = stepper.NewTwins(kShared);
  Twins forks[] = {first.Fork(), second.Fork(), first.Fork()};
  Must(stepper.Begin({&first}, {}, stream.get()));
  const OwnGraph graph = stream.Capture([&] { stepper.RunLayers(stream.get()); });
  const auto replay = [&] { Must(kvs_graph_launch(graph.get(), stream.get())); };
  replay();
  stepper.FinishAndCheck(stream.get());
  const auto expect_read = [&](int64_t prefixes, const std::vector<Twins*>& batch) {
    for (const bool replays : {false, true}) {
      Must(stepper.Begin(batch, {}, stream.get()));
      EXPECT_EQ(
          PrefixesRead(
              "f16", [&] { replays ? replay() : stepper.RunLayers(stream.get()); }, stream.get()),
          prefixes)
          << replays;
      stepper.FinishAndCheck(stream.get());
    }
  };
  expect_read(1, {&first, &forks[0], &forks[2]});
  expect_read(2, {&first, &second});
  expect_read(2, {&forks[1], &first, &second, &forks[0], &forks[2]});
  expect_read(1, {&second, &forks[1]});
}

}  // namespace
}  // namespace kvsift::test
