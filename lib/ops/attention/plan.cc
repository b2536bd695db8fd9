#include "ops/attention/plan.h"

#include <atomic>

#include "absl/strings/escaping.h"
#include "backend/backend.h"
#include "core/random.h"
#include "ops/batch.h"

namespace kvs {
namespace {

constexpr int64_t kMaxProcessors = 1024;
constexpr int64_t kMaxWorkspaceBytes = int64_t{1} << 48;

Status CheckDevice(const DispatchRules& rules, const DeviceInfo& device) {
  if (!rules.knows(device)) {
    return absl::UnimplementedError(
        Formatted("device.architecture is \"%s\", which kvsift does not support for device type %d",
                  absl::CEscape(device.architecture.substr(0, 60)), device.type));
  }
  KVS_TRY(CheckRange("device.processors", device.processors, 1, kMaxProcessors));
  return CheckRange("device.shared_bytes", device.shared_bytes, 0, int64_t{1} << 30);
}

// FibQuant is only ever in sealed pages, which have the cache's limits.
Status CheckHolds(const char* dim_name, int64_t dim, const char* format_name,
                  const Format& format) {
  if (format.fib()) return CheckSide(dim_name, dim, format_name, format);
  return CheckRange(dim_name, dim, 1, kMaxHeadDim);
}

Status CheckPlanShape(const PlanShape& shape) {
  KVS_TRY(CheckRange("max_batch", shape.max_batch, 1, kMaxBatch));
  KVS_TRY(CheckRange("max_queries", shape.max_queries, 1, kMaxTokens));
  KVS_TRY(CheckRange("max_keys", shape.max_keys, 1, kMaxTokens));
  KVS_TRY(CheckRange("kv_heads", shape.kv_heads, 1, kMaxHeads));
  KVS_TRY(CheckHeadRatio("shape", shape.q_heads, shape.kv_heads));
  KVS_TRY(CheckHolds("key_dim", shape.key_dim, "keys", shape.keys));
  KVS_TRY(CheckHolds("value_dim", shape.value_dim, "values", shape.values));
  KVS_TRY(CheckRange("window", shape.window, 0, kMaxTokens));
  KVS_TRY(CheckRange("max_listed", shape.max_listed, 0, kMaxTokens));
  if (shape.naive && (shape.max_budget > 0 || shape.max_listed > 0))
    return Invalid("flags has KVS_ATTEND_NAIVE; the naive kernel takes no budget and no positions");
  return CheckRange("splits", shape.splits, 0, kMaxSplits);
}

Status CheckPlanned(const char* subject, const char* field, int64_t given, int64_t planned) {
  if (given == planned) return OkStatus();
  return Invalid("%s has %s = %d; the plan is for %d", subject, field, given, planned);
}

Status CheckPlannedFormat(const char* subject, const DeviceCodec* sealed, const Tensor& rows,
                          const Format& planned) {
  const Format given = sealed != nullptr ? sealed->codec().format : Format::Of(rows.type);
  if (given == planned) return OkStatus();
  return Invalid("%s is %s; the plan is for %s", subject, given.name(), planned.name());
}

Status CheckSelection(const AttentionArgs& args, const PlanShape& shape) {
  if (args.positions.given() &&
      (shape.max_listed == 0 || args.positions.width() > shape.max_listed)) {
    return Invalid("%s has a width of %d; the plan's max_listed is %d", args.positions.name,
                   args.positions.width(), shape.max_listed);
  }
  if (args.sparse == nullptr) return OkStatus();
  if (shape.max_budget == 0)
    return Invalid("options.sparse is given, but the plan has no budget_tokens or budget_share");
  const int64_t budget = std::min(args.sparse->BudgetFor(shape.max_keys), shape.max_keys);
  if (budget <= shape.max_budget) return OkStatus();
  return Invalid("options.sparse has a budget of %d tokens at max_keys; the plan's is %d", budget,
                 shape.max_budget);
}

}  // namespace

StatusOr<Support> SupportOf(const DispatchRules& rules, const DeviceInfo& device,
                            const Format& format, int64_t dim) {
  KVS_TRY(CheckDevice(rules, device));
  KVS_TRY(CheckRange("head_dim", dim, 1, kInt64Max));
  if (format.packed() || !CheckHolds("", dim, "", format).ok()) return Support::kNone;
  return rules.tuned(device, format, dim) ? Support::kTuned : Support::kGeneral;
}

StatusOr<Plan> Plan::Make(const DispatchRules& rules, DeviceInfo device, const PlanShape& shape) {
  KVS_TRY(CheckDevice(rules, device));
  KVS_TRY(CheckPlanShape(shape));
  Dispatch dispatch = rules.choose(device, shape);
  if (dispatch.workspace_bytes <= kMaxWorkspaceBytes)
    return Plan(std::move(device), shape, std::move(dispatch));
  return Invalid(
      "max_batch is %d and max_queries is %d, which are too large: the workspace would "
      "exceed 2^48 bytes",
      shape.max_batch, shape.max_queries);
}

Plan::Plan(DeviceInfo device, const PlanShape& shape, Dispatch dispatch)
    : device_(std::move(device)), shape_(shape), dispatch_(std::move(dispatch)) {
  static std::atomic<uint64_t> made{0};
  tag_ = MixBits(kGoldenGamma * ++made);
}

Status Plan::Admit(const DeviceInfo& device, AttentionArgs& args, CallerBatch& batch) const {
  if (device.type != device_.type || device.architecture != device_.architecture) {
    return Invalid("context has architecture %s; the plan is for %s", device.architecture,
                   device_.architecture);
  }
  if (batch.count > shape_.max_batch) {
    return Invalid("queries has %d sequences; the plan's max_batch is %d", batch.count,
                   shape_.max_batch);
  }
  const LayerStorage& layer = *args.layer;
  KVS_TRY(CheckPlanned("queries", "q_heads", args.q_heads(), shape_.q_heads));
  KVS_TRY(CheckPlanned("keys", "kv_heads", layer.heads, shape_.kv_heads));
  KVS_TRY(CheckPlanned("keys", "key_dim", layer.key_dim, shape_.key_dim));
  KVS_TRY(CheckPlanned("output", "value_dim", layer.value_dim, shape_.value_dim));
  const TokenTensors& tokens = args.pool.given() ? args.pool : args.new_rows;
  KVS_TRY(CheckPlannedFormat("keys", layer.sealed().keys, tokens.keys.rows, shape_.keys));
  KVS_TRY(CheckPlannedFormat("values", layer.sealed().values, tokens.values.rows, shape_.values));
  if (args.splits != 0) KVS_TRY(CheckPlanned("options", "splits", args.splits, shape_.splits));
  if ((args.deterministic && !shape_.deterministic) || (args.naive && !shape_.naive))
    return Invalid("options.flags asks for a deterministic or naive kernel, and the plan does not");
  if (args.precision != Precision::kDefault && args.precision != shape_.precision)
    return Invalid("options.precision asks for int8, and the plan's precision does not");
  if ((args.requested_kernels & ~shape_.requested_kernels) != 0)
    return Invalid("options.flags asks for an optional GPU kernel, and the plan's flags do not");
  KVS_TRY(CheckSelection(args, shape_));
  const bool dense = args.sparse == nullptr && !args.positions.given();
  if (dense && batch.marked() && device_.type != kHostDevice.type && !shape_.naive) {
    return Invalid(
        "keys has slot_masks or position_offsets, which only a GPU's general kernel takes; "
        "plan with KVS_ATTEND_NAIVE");
  }
  static_cast<KernelOptions&>(args) = shape_;
  args.plan = &shape_;
  batch.max_queries = shape_.max_queries;
  batch.max_keys = shape_.max_keys;
  return OkStatus();
}

StatusOr<Workspace> Plan::WorkspaceOf(const Tensor& workspace) const {
  KVS_TRY(CheckTyped(workspace, Type::kU8, {kAnySize}, "[workspace_bytes]"));
  if (workspace.width() < dispatch_.workspace_bytes) {
    return Invalid("workspace has %d bytes; the plan needs %d", workspace.width(),
                   dispatch_.workspace_bytes);
  }
  return Workspace{workspace.data, workspace.width(), static_cast<int>(device_.processors), tag_,
                   false};
}

}  // namespace kvs
