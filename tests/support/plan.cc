#include "support/plan.h"

#include <algorithm>

#include "support/errors.h"

namespace kvsift::test {

kvs_device_info DeviceOf(kvs_context* context) {
  auto device = Sized<kvs_device_info>();
  Must(kvs_context_get_device_info(context, &device));
  return device;
}

kvs_plan_shape TightShape(const Scenario& scenario) {
  auto shape = Sized<kvs_plan_shape>();
  shape.max_batch = std::max<int64_t>(std::ssize(scenario.prompts), 1);
  shape.max_keys = 1;
  for (const Prompt& prompt : scenario.prompts) {
    shape.max_queries = std::max(shape.max_queries, prompt.queries);
    shape.max_keys = std::max(shape.max_keys, prompt.keys);
  }
  shape.q_heads = scenario.heads.q_heads();
  shape.kv_heads = scenario.heads.kv_heads;
  shape.key_dim = scenario.heads.key_dim;
  shape.value_dim = scenario.heads.value_dim;
  shape.keys = scenario.storage.format.c_str();
  shape.window = scenario.scoring.window;
  shape.splits = scenario.scoring.splits;
  shape.precision = scenario.scoring.precision;
  shape.flags =
      scenario.scoring.flags & (KVS_ATTEND_DETERMINISTIC | KVS_ATTEND_NAIVE | KVS_ATTEND_HOPPER);
  if (scenario.storage.marks.given() && GpuUnderTest() != nullptr) shape.flags |= KVS_ATTEND_NAIVE;
  return shape;
}

Plan::Plan(const kvs_device_info& device, const kvs_plan_shape& shape) {
  kvs_plan* plan = nullptr;
  Must(kvs_plan_create(&device, &shape, &plan));
  handle_.reset(plan);
}

kvs_plan_info Plan::Info() const {
  auto info = Sized<kvs_plan_info>();
  Must(kvs_plan_get_info(get(), &info));
  return info;
}

PlannedCall::PlannedCall(PlacedCall& call, const kvs_device_info& device,
                         const kvs_plan_shape& shape)
    : plan(device, shape),
      workspace(Shape{plan.Info().workspace_bytes}, Type::kBytes, Layout::kPadded),
      call_(call) {}

PlannedCall::PlannedCall(PlacedCall& call)
    : PlannedCall(call, DeviceOf(call.context()), TightShape(call.problem.scenario)) {}

kvs_error* PlannedCall::Run(void* stream) const {
  return kvs_plan_run(call_.context(), plan.get(), call_.queries, call_.offsets, &call_.keys,
                      &call_.options, workspace.get(), call_.output, stream);
}

kvs_error* PlannedCall::Begin() const {
  return kvs_plan_begin(call_.context(), plan.get(), call_.queries, call_.offsets, &call_.keys,
                        &call_.options, workspace.get(), call_.output);
}

kvs_error* PlannedCall::RunPart(int64_t part) const {
  return kvs_plan_run_part(plan.get(), workspace.get(), part);
}

}  // namespace kvsift::test
