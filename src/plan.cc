#include "arguments.h"
#include "attend_options.h"
#include "cpu/attention/planned.h"
#include "gpu/attention/dispatch.h"
#include "keys.h"
#include "ops/attention/call_checks.h"
#include "structs.h"

using kvs::Status;
using kvs::StatusOr;

struct kvs_plan {
  kvs::Plan plan;
};

namespace {

static_assert(KVS_UNSUPPORTED == static_cast<int>(kvs::Support::kNone) &&
              KVS_SUPPORTED == static_cast<int>(kvs::Support::kGeneral) &&
              KVS_TUNED == static_cast<int>(kvs::Support::kTuned));

StatusOr<kvs::DeviceInfo> DeviceInfoOf(const kvs_device_info* device) {
  KVS_TRY(kvs::NotNull(device, "device"));
  KVS_ASSIGN(const kvs_device_info given, kvs::ReadStruct(device, "device"));
  if (given.type != KVS_DEVICE_CPU && given.type != KVS_DEVICE_CUDA && given.type != KVS_DEVICE_HIP)
    return kvs::Invalid("device.type is %d; it must be the kvs_device_type of a CPU or a GPU",
                        given.type);
  KVS_TRY(kvs::NotNull(given.architecture, "device.architecture"));
  return kvs::DeviceInfo{static_cast<int32_t>(given.type), given.architecture, given.processors,
                         given.shared_bytes, given.disabled_kernels};
}

const kvs::DispatchRules& RulesFor(const kvs::DeviceInfo& device) {
  if (device.type == KVS_DEVICE_CPU) return kvs::cpu::kRules;
  return device.type == KVS_DEVICE_CUDA ? kvs::gpu::kCudaRules : kvs::gpu::kHipRules;
}

StatusOr<kvs::PlanShape> PlanShapeOf(const kvs_plan_shape* shape) {
  KVS_TRY(kvs::NotNull(shape, "shape"));
  KVS_ASSIGN(const kvs_plan_shape given, kvs::ReadStruct(shape, "shape"));
  KVS_TRY(kvs::CheckFlags("shape.flags", given.flags,
                          KVS_ATTEND_DETERMINISTIC | KVS_ATTEND_NAIVE | KVS_ATTEND_HOPPER));
  KVS_TRY(kvs::NotNull(given.keys, "shape.keys"));
  kvs::PlanShape read;
  KVS_TRY(kvs::SetKernelOptions(given.flags, given.splits, given.precision, read));
  read.max_batch = given.max_batch;
  read.max_queries = given.max_queries != 0 ? given.max_queries : 1;
  read.max_keys = given.max_keys;
  read.q_heads = given.q_heads;
  read.kv_heads = given.kv_heads;
  read.key_dim = given.key_dim;
  read.value_dim = given.value_dim != 0 ? given.value_dim : given.key_dim;
  read.window = given.window;
  read.max_listed = given.max_listed;
  if (given.budget_tokens != 0 || given.budget_share != 0) {
    const kvs::SparseRule budget{given.budget_tokens, given.budget_share};
    KVS_TRY(kvs::CheckBudget(budget));
    read.max_budget = budget.BudgetFor(std::clamp<int64_t>(given.max_keys, 1, kvs::kMaxTokens));
  }
  KVS_ASSIGN(read.keys, kvs::Format::Parse(given.keys, "shape.keys"));
  KVS_ASSIGN(read.values, kvs::Format::Parse(given.values != nullptr ? given.values : given.keys,
                                             "shape.values"));
  return read;
}

Status CheckHasParts(const kvs::Plan& plan) {
  if (plan.dispatch().parts > 0) return kvs::OkStatus();
  return kvs::Invalid("plan is for %s; only a CPU's plan has parts", plan.device().architecture);
}

kvs_error* RunPlan(const kvs::KeysArguments& arguments, const kvs_plan* plan,
                   const kvs_tensor* workspace, bool defer) {
  return kvs::AttendToKeys(arguments, [&](kvs::KeysCall& call, kvs::Device device) -> Status {
    KVS_TRY(kvs::NotNull(plan, "plan"));
    if (defer) KVS_TRY(CheckHasParts(plan->plan));
    call.plan = &plan->plan;
    call.defer = defer;
    KVS_ASSIGN(call.workspace, kvs::ViewOf(workspace, "workspace", device));
    return kvs::OkStatus();
  });
}

}  // namespace

kvs_error* kvs_context_get_device_info(const kvs_context* context, kvs_device_info* info) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(context, "context"));
    const kvs::DeviceInfo device = context->backend->Describe();
    return kvs::WriteStruct({.struct_size = 0,
                             .type = device.type,
                             .architecture = context->backend->instruction_set(),
                             .processors = device.processors,
                             .shared_bytes = device.shared_bytes,
                             .disabled_kernels = device.disabled_kernels,
                             .failed_kernels = device.failed_kernels,
                             .id = context->backend->device().id,
                             .name = context->backend->product_name()},
                            info, "info");
  });
}

kvs_error* kvs_device_supports(const kvs_device_info* device, const char* format, int64_t head_dim,
                               int32_t* support) {
  return kvs::Guard([&]() -> Status {
    KVS_ASSIGN(const kvs::DeviceInfo info, DeviceInfoOf(device));
    KVS_TRY(kvs::NotNull(format, "format"));
    KVS_TRY(kvs::NotNull(support, "support"));
    KVS_ASSIGN(const kvs::Format parsed, kvs::Format::ParseAny(format, "format"));
    KVS_ASSIGN(const kvs::Support level, kvs::SupportOf(RulesFor(info), info, parsed, head_dim));
    *support = static_cast<int32_t>(level);
    return kvs::OkStatus();
  });
}

kvs_error* kvs_plan_create(const kvs_device_info* device, const kvs_plan_shape* shape,
                           kvs_plan** plan) {
  return kvs::Create(plan, "plan", [&]() -> StatusOr<std::unique_ptr<kvs_plan>> {
    KVS_ASSIGN(const kvs::DeviceInfo info, DeviceInfoOf(device));
    KVS_ASSIGN(const kvs::PlanShape given, PlanShapeOf(shape));
    KVS_ASSIGN(kvs::Plan made, kvs::Plan::Make(RulesFor(info), info, given));
    return std::make_unique<kvs_plan>(kvs_plan{std::move(made)});
  });
}

void kvs_plan_destroy(kvs_plan* plan) { delete plan; }

kvs_error* kvs_plan_get_info(const kvs_plan* plan, kvs_plan_info* info) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(plan, "plan"));
    const kvs::PlanShape& shape = plan->plan.shape();
    const kvs::Dispatch& dispatch = plan->plan.dispatch();
    return kvs::WriteStruct({.struct_size = 0,
                             .kernel = dispatch.kernel.c_str(),
                             .workspace_bytes = dispatch.workspace_bytes,
                             .max_batch = shape.max_batch,
                             .max_queries = shape.max_queries,
                             .max_keys = shape.max_keys,
                             .splits = dispatch.splits,
                             .max_splits = dispatch.max_splits,
                             .parts = dispatch.parts,
                             .waves_per_eu = dispatch.occupancy},
                            info, "info");
  });
}

kvs_error* kvs_plan_run(kvs_context* context, const kvs_plan* plan, const kvs_tensor* queries,
                        const kvs_tensor* offsets, const kvs_keys* keys,
                        const kvs_attend_options* options, const kvs_tensor* workspace,
                        const kvs_tensor* output, void* stream) {
  return RunPlan({context, queries, offsets, keys, options, output, stream}, plan, workspace,
                 false);
}

kvs_error* kvs_plan_begin(kvs_context* context, const kvs_plan* plan, const kvs_tensor* queries,
                          const kvs_tensor* offsets, const kvs_keys* keys,
                          const kvs_attend_options* options, const kvs_tensor* workspace,
                          const kvs_tensor* output) {
  return RunPlan({context, queries, offsets, keys, options, output, nullptr}, plan, workspace,
                 true);
}

kvs_error* kvs_plan_run_part(const kvs_plan* plan, const kvs_tensor* workspace, int64_t part) {
  return kvs::Guard([&]() -> Status {
    KVS_TRY(kvs::NotNull(plan, "plan"));
    KVS_TRY(CheckHasParts(plan->plan));
    KVS_TRY(kvs::CheckRange("part", part, 0, plan->plan.dispatch().parts - 1));
    KVS_ASSIGN(const kvs::Tensor view, kvs::ViewOf(workspace, "workspace", kvs::kHostDevice));
    KVS_ASSIGN(const kvs::Workspace memory, plan->plan.WorkspaceOf(view));
    return kvs::cpu::RunPart(memory, part);
  });
}
