// Running plans, on the context's threads or on a host's own.
#include <gtest/gtest.h>

#include <thread>

#include "support/errors.h"
#include "support/plan.h"
#include "support/process.h"

namespace kvsift::test {
namespace {

class PlanRuns : public ContextTest {
 protected:
  // Long enough to split, with a prefix to share and a chunk of prefill.
  static Scenario Busy() {
    return {{Source::kPaged, "f16", 16},
            {{1, 2000}, {2, 700, 640}, {0, 4}, {40, 100}},
            {.sinks = true},
            {1, 4, 32}};
  }

  kvs_device_info HostWith(int64_t workers) const {
    kvs_device_info host = DeviceOf(context());
    host.processors = workers;
    return host;
  }

  PlacedCall call_{context(), Busy()};
  kvs_plan_shape shape_ = TightShape(call_.problem.scenario);
};

TEST_F(PlanRuns, ContextDescribesItsDevice) {
  const kvs_device_info device = DeviceOf(context());
  EXPECT_EQ(device.type, KVS_DEVICE_CPU);
  EXPECT_STREQ(device.architecture, kvs_context_instruction_set(context()));
  EXPECT_EQ(device.processors, 2);
}

TEST_F(PlanRuns, HostWorkersEachRunAPart) {
  const std::vector<Attended> expected = call_.problem.Expected();
  for (const int64_t parts : {1, 3, 8}) {
    PlannedCall planned(call_, HostWith(parts), shape_);
    ASSERT_EQ(planned.plan.Info().parts, parts);
    for (int step = 0; step < 5; ++step) {
      call_.ClearResults();
      Must(planned.Begin());
      EXPECT_TRUE(call_.Unwritten());
      std::vector<std::thread> workers(parts);
      for (int64_t part = 0; part < parts; ++part) {
        workers[part] = std::thread([&, part] { EXPECT_TRUE(Succeeds(planned.RunPart(part))); });
      }
      for (std::thread& worker : workers) worker.join();
      EXPECT_TRUE(call_.Gave(expected));
    }
    EXPECT_TRUE(planned.workspace.GuardsIntact());
  }
}

TEST_F(PlanRuns, PartsNeitherWaitNorStartThreadsNorKeepDescriptions) {
  const Context lone = MakeContext(1);
  PlacedCall call(lone.get(), Busy());
  const int64_t threads = ThreadCount();
  const PlannedCall planned(call, HostWith(4), shape_);
  Must(planned.Begin());
  *call.queries = *call.offsets = *call.output = {};
  call.keys = {};
  call.options = {};
  for (const int64_t part : {2, 0, 3, 1}) Must(planned.RunPart(part));
  EXPECT_TRUE(call.MatchesReference());
  EXPECT_LE(ThreadCount(), threads);
}

TEST_F(PlanRuns, OnePlanAndWorkspaceServeEverySmallerCall) {
  shape_.max_batch = 12;
  PlannedCall planned(call_, HostWith(6), shape_);
  for (int trial = 0; trial < 20; ++trial) {
    Scenario scenario = Busy();
    scenario.prompts.resize(random().Between(0, shape_.max_batch));
    for (size_t i = 0; i < scenario.prompts.size(); ++i) {
      Prompt& prompt = scenario.prompts[i];
      prompt = {random().Between(0, i % 4 == 3 ? 40 : 2), random().Between(0, i < 2 ? 1200 : 400)};
      if (i > 0 && trial % 2 == 0) prompt.shared = std::min(prompt.keys, scenario.prompts[0].keys);
    }
    PlacedCall call(context(), scenario);
    Must(kvs_plan_run(context(), planned.plan.get(), call.queries, call.offsets, &call.keys,
                      &call.options, planned.workspace.get(), call.output, nullptr));
    EXPECT_TRUE(call.MatchesReference()) << trial;
  }
  EXPECT_TRUE(planned.workspace.GuardsIntact());
}

TEST_F(PlanRuns, RefuseCallsOutsideThePlan) {
  const auto refuses = [&](auto field, auto value, const char* name) {
    kvs_plan_shape shape = shape_;
    shape.*field = value;
    const PlannedCall planned(call_, HostWith(2), shape);
    EXPECT_TRUE(Invalid(planned.Run(), {name, "plan"}));
    EXPECT_TRUE(Invalid(planned.Begin(), {name, "plan"}));
    EXPECT_TRUE(Fails(planned.RunPart(0), KVS_FAILED_PRECONDITION, {"workspace"}));
  };
  refuses(&kvs_plan_shape::max_batch, 3, "max_batch");
  refuses(&kvs_plan_shape::max_queries, 39, "max_queries");
  refuses(&kvs_plan_shape::max_keys, 1999, "max_keys");
  refuses(&kvs_plan_shape::q_heads, 8, "q_heads");
  refuses(&kvs_plan_shape::kv_heads, 2, "kv_heads");
  refuses(&kvs_plan_shape::key_dim, 64, "key_dim");
  refuses(&kvs_plan_shape::value_dim, 16, "value_dim");
  refuses(&kvs_plan_shape::keys, "bf16", "keys");
  refuses(&kvs_plan_shape::values, "fib4", "values");
  call_.options.splits = 3;
  refuses(&kvs_plan_shape::splits, 2, "splits");
  call_.options.splits = 0;
  call_.options.flags = KVS_ATTEND_DETERMINISTIC;
  refuses(&kvs_plan_shape::flags, 0, "flags");
  call_.options.flags = 0;
  const PlannedCall on_gpu(
      call_, {sizeof(kvs_device_info), KVS_DEVICE_CUDA, "sm_90", 132, 0, 0, 0, 0, ""}, shape_);
  EXPECT_TRUE(Invalid(on_gpu.Run(), {"context", "sm_90"}));
  EXPECT_TRUE(Invalid(on_gpu.Begin(), {"plan", "sm_90"}));
  EXPECT_TRUE(call_.Unwritten());
}

TEST_F(PlanRuns, RefuseAShortOrOverlappingWorkspace) {
  PlannedCall planned(call_);
  kvs_tensor& workspace = *planned.workspace.get();
  const int64_t needed = workspace.shape[0];
  int64_t bytes = needed - 1;
  workspace.shape = &bytes;
  EXPECT_TRUE(Invalid(planned.Run(), {"workspace", std::to_string(needed)}));
  EXPECT_TRUE(Invalid(planned.Begin(), {"workspace"}));
  EXPECT_TRUE(Invalid(planned.RunPart(0), {"workspace"}));
  EXPECT_TRUE(Invalid(kvs_plan_run(context(), planned.plan.get(), call_.queries, call_.offsets,
                                   &call_.keys, nullptr, nullptr, call_.output, nullptr),
                      {"workspace", "null"}));
  bytes = needed;
  call_.queries->data = workspace.data;
  EXPECT_TRUE(Invalid(planned.Run(), {"workspace overlaps queries"}));
  EXPECT_TRUE(call_.Unwritten());
  EXPECT_TRUE(planned.workspace.Unwritten());
}

TEST_F(PlanRuns, RefusePartsOutOfTurn) {
  const PlannedCall planned(call_);
  EXPECT_TRUE(Fails(planned.RunPart(0), KVS_FAILED_PRECONDITION, {"kvs_plan_begin"}));
  Must(planned.Begin());
  EXPECT_TRUE(Invalid(planned.RunPart(-1), {"part"}));
  EXPECT_TRUE(Invalid(planned.RunPart(2), {"part"}));
  const Plan other(DeviceOf(context()), shape_);
  EXPECT_TRUE(Fails(kvs_plan_run_part(other.get(), planned.workspace.get(), 0),
                    KVS_FAILED_PRECONDITION, {"workspace"}));
  EXPECT_TRUE(call_.Unwritten());
  Must(planned.RunPart(1));
  EXPECT_TRUE(Fails(planned.RunPart(1), KVS_FAILED_PRECONDITION, {"part 1"}));
  Must(planned.RunPart(0));
  EXPECT_TRUE(call_.MatchesReference());
}

}  // namespace
}  // namespace kvsift::test
