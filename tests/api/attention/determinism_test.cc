// In deterministic mode, a sequence's bits depend on nothing but the sequence.
#include <gtest/gtest.h>

#include "support/errors.h"
#include "support/plan.h"
#include "support/scenario_list.h"
#include "support/sparse.h"

namespace kvsift::test {
namespace {

KVSIFT_KERNEL_SUITE(Determinism);

const Scoring kDeterministic{.flags = KVS_ATTEND_DETERMINISTIC, .alibi = true, .sinks = true};
const Heads kNarrowHeads{2, 1, 16};

// One sequence's result.
Attended RunWithThreads(const std::string& instruction_set, int64_t threads,
                        const Scenario& scenario, size_t prompt) {
  const Context context = MakeContext(threads, instruction_set.c_str());
  PlacedCall call(context.get(), scenario);
  Must(scenario.storage.index != nullptr ? call.AttendSparse(TokenBudget(300)) : call.Attend());
  return call.Results().at(prompt);
}

TEST_P(Determinism, NeitherThreadsNorBatchMatesChangeABitHeavy) {
  std::vector<Storage> sources = EverySource();
  sources.push_back({.source = Source::kMixed, .format = "fib4", .index = "fib1"});
  for (const Storage& storage : sources) {
    for (const Prompt& prompt : {Prompt{1, 4500}, Prompt{20, 2200}}) {
      Scenario scenario{storage, {prompt}, kDeterministic, kNarrowHeads};
      const Attended alone = RunWithThreads(GetParam(), 1, scenario, 0);
      scenario.prompts = {{70, 100}, {0, 9}, prompt, {1, 2110, 2100, 2}, {3, 40}};
      EXPECT_TRUE(Identical(RunWithThreads(GetParam(), 5, scenario, 2), alone))
          << Describe(scenario);
    }
  }
}

TEST_P(Determinism, LongRequestAmongSixtyThreeOthersHeavy) {
  Scenario scenario{{Source::kPaged, "f16", 16}, {{1, 8192}}, kDeterministic, kNarrowHeads};
  const Attended alone = RunWithThreads(GetParam(), 2, scenario, 0);
  for (int64_t other = 1; other < 64; ++other)
    scenario.prompts.push_back({1 + other % 3, 7 * other});
  for (const int64_t threads : {1, 3, 16}) {
    EXPECT_TRUE(Identical(RunWithThreads(GetParam(), threads, scenario, 0), alone)) << threads;
  }
}

// Without it, the tests above could pass for want of any splitting.
TEST_P(Determinism, ThreadsMayChangeBitsByDefault) {
  const Scenario scenario{{}, {{1, 4500}}, {}, kNarrowHeads};
  EXPECT_FALSE(Identical(RunWithThreads(GetParam(), 5, scenario, 0),
                         RunWithThreads(GetParam(), 1, scenario, 0)));
}

TEST_P(Determinism, PlansOfAnySizeGiveTheUnplannedBits) {
  PlacedCall call(context(), {{Source::kPaged, "f16", 16}, {{1, 4500}, {9, 2200}}, kDeterministic});
  Must(call.Attend());
  const std::vector<Attended> unplanned = call.Results();
  call.options.flags = 0;
  kvs_device_info host = DeviceOf(context());
  kvs_plan_shape shape = TightShape(call.problem.scenario);
  for (const int64_t scale : {1, 7}) {
    host.processors = scale;
    shape.max_batch *= scale;
    shape.max_keys *= scale;
    call.ClearResults();
    Must(PlannedCall(call, host, shape).Run());
    EXPECT_TRUE(Identical(call.Results(), unplanned)) << scale;
  }
}

}  // namespace
}  // namespace kvsift::test
