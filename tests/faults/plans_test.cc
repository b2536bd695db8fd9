// A planned run takes no memory but its workspace.
#include <gtest/gtest.h>

#include "faults/injection.h"
#include "support/errors.h"
#include "support/plan.h"

namespace kvsift::test {
namespace {

TEST(Allocations, APlannedRunMakesNone) {
  // Long enough to split, with a prefix to share and a chunk of prefill.
  const Scenario busy{{Source::kPaged, "f16", 16},
                      {{1, 2000}, {2, 700, 640}, {0, 4}, {40, 100}},
                      {.sinks = true},
                      {1, 4, 32}};
  std::vector<Scenario> scenarios(4, busy);
  scenarios[1].storage = {Source::kMixed, "fib4"};
  scenarios[2].scoring = {.flags = KVS_ATTEND_NAIVE, .padded = true, .mask = "bhqk", .alibi = true};
  scenarios[3].prompts.resize(300, {1, 5});

  const Context context = MakeContext(2);
  PlacedCall first(context.get(), busy);
  const int64_t at_start = AllocationsMade();
  Must(first.Attend());  // Starts the threads.
  ASSERT_GT(AllocationsMade(), at_start) << "the library's allocations go uncounted";
  for (const Scenario& scenario : scenarios) {
    PlacedCall call(context.get(), scenario);
    const PlannedCall planned(call);
    const int64_t before = AllocationsMade();
    Must(planned.Run());
    Must(planned.Begin());
    for (const int64_t part : {0, 1}) Must(planned.RunPart(part));
    EXPECT_EQ(AllocationsMade(), before) << Describe(scenario);
  }

  // Heads that threads share, heads that they take whole, and a list of positions.
  for (const std::vector<Prompt>& prompts :
       {std::vector<Prompt>{{1, 5000}, {40, 100}}, std::vector<Prompt>(20, {1, 400})}) {
    const Storage indexed{.source = Source::kMixed, .format = "fib4", .index = "fib1"};
    PlacedCall call(context.get(), {indexed, prompts, {}, {1, 4, 32}});
    kvs_plan_shape shape = TightShape(call.problem.scenario);
    shape.budget_tokens = shape.max_listed = 64;
    const PlannedCall planned(call, DeviceOf(context.get()), shape);
    const kvs_sparse_options sparse{sizeof(sparse), 64, 0, 0, KVS_RULE_SAMPLE, KVS_SPARSE_ALWAYS};
    const kvs_tensor* lists = call.inputs.Add(Array({call.queries->shape[0], 4, 64}), Type::kInt32);
    const int64_t before = AllocationsMade();
    for (const bool listed : {false, true}) {
      call.options.sparse = listed ? nullptr : &sparse;
      call.keys.positions = listed ? lists : nullptr;
      Must(planned.Run());
      Must(planned.Begin());
      for (const int64_t part : {0, 1}) Must(planned.RunPart(part));
    }
    EXPECT_EQ(AllocationsMade(), before) << prompts.size() << " sequences";
  }
}

}  // namespace
}  // namespace kvsift::test
