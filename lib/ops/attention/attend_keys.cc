#include "ops/attention/attend_keys.h"

#include "cache/layer.h"
#include "core/tensor_axes.h"
#include "ops/attention/call_checks.h"
#include "ops/batch.h"

namespace kvs {
namespace {

// `like` has three or four axes; `tensor` must match all but its last two.
Status CheckVectors(const Tensor& tensor, const Tensor& like, int64_t heads, int64_t dim,
                    const char* packed_axes, const char* batched_axes) {
  const auto& shape = like.shape;
  if (like.rank == 4)
    return CheckShape(AnyStrides(tensor), {shape[0], shape[1], heads, dim}, batched_axes);
  return CheckShape(AnyStrides(tensor), {shape[0], heads, dim}, packed_axes);
}

Status CheckRank(const Tensor& tensor, bool may_be_fp8) {
  if (!tensor.given()) return Invalid("%s is null; it must be a tensor", tensor.name);
  if (!IsFloat(tensor.type) && !(may_be_fp8 && tensor.type == Type::kFp8)) {
    return Invalid("%s has type %s; it must be f32, f16%s", tensor.name, NameOf(tensor.type),
                   may_be_fp8 ? ", bf16 or fp8" : " or bf16");
  }
  if (tensor.rank >= 3) return OkStatus();
  return Invalid("%s has %d axes; its shape must end in [tokens, heads, dim]", tensor.name,
                 tensor.rank);
}

StatusOr<TokenTensor> WithScales(const TokenTensor& side) {
  const TokenTensor wide{WithRank(side.rows, 4),
                         Broadcast(side.scales, std::max(side.scales.rank, 3))};
  if (!side.scales.given()) return wide;
  if (side.scales.type != Type::kF32)
    return Invalid("%s has type %s; it must be f32", side.scales.name, NameOf(side.scales.type));
  bool fits = side.scales.rank < side.rows.rank;
  for (int axis = 0; fits && axis < 3; ++axis)
    fits = wide.scales.shape[axis] == 1 || wide.scales.shape[axis] == wide.rows.shape[axis];
  if (fits) return wide;
  return Invalid("%s has a shape that does not broadcast to that of %s less its last axis",
                 side.scales.name, side.rows.name);
}

// Checks the queries, keys, values and output against each other.
StatusOr<LayerStorage> SizesOf(const KeysCall& call) {
  const Tensor& keys = call.keys.rows;
  const Tensor& values = call.values.rows;
  const Tensor& queries = call.args.queries;
  const Tensor& output = call.args.output;
  KVS_TRY(CheckRank(queries, false));
  KVS_TRY(CheckRank(keys, true));
  KVS_TRY(CheckRank(output, false));
  const int64_t kv_heads = keys.shape[keys.rank - 2];
  const int64_t q_heads = queries.shape[queries.rank - 2];
  KVS_TRY(CheckRange("the number of heads in keys", kv_heads, 1, kMaxHeads));
  KVS_TRY(CheckRange("the key_dim of keys", keys.width(), 1, kMaxHeadDim));
  KVS_TRY(CheckHeadRatio("queries", q_heads, kv_heads));
  KVS_TRY(CheckVectors(queries, queries, q_heads, keys.width(), "[rows, q_heads, key_dim]",
                       "[count, queries, q_heads, key_dim]"));
  int64_t value_dim = output.width();
  if (values.given()) {
    KVS_TRY(CheckRank(values, true));
    KVS_TRY(CheckVectors(values, keys, kv_heads, kAnySize, "[rows, kv_heads, value_dim]",
                         "[count or pages, tokens, kv_heads, value_dim]"));
    value_dim = values.width();
    KVS_TRY(CheckRange("the value_dim of values", value_dim, 1, kMaxHeadDim));
  } else {
    if (call.values.scales.given()) return Invalid("value_scales is given, but values is null");
    KVS_TRY(CheckRange("values is null, and the value_dim of output", value_dim, 1, keys.width()));
  }
  KVS_TRY(CheckVectors(output, queries, q_heads, value_dim, "[rows, q_heads, value_dim]",
                       "[count, queries, q_heads, value_dim]"));
  LayerStorage sizes;
  sizes.heads = static_cast<int>(kv_heads);
  sizes.key_dim = static_cast<int>(keys.width());
  sizes.value_dim = static_cast<int>(value_dim);
  sizes.values_in_keys = !values.given();
  return sizes;
}

Status MustBeNull(const Tensor& tensor, const char* reason) {
  return tensor.given() ? Invalid("%s must be null %s", tensor.name, reason) : OkStatus();
}

StatusOr<int64_t> CountSequences(const KeysCall& call) {
  const Tensor& offsets = call.batch.query_offsets;
  if (call.args.queries.rank == 4) {
    KVS_TRY(MustBeNull(offsets, "when queries has a batch axis"));
    return call.args.queries.shape[0];
  }
  if (!offsets.given()) return 1;
  KVS_TRY(CheckIndices(AnyStrides(offsets), {kAnySize}, "[count + 1]"));
  if (offsets.width() == 0) return Invalid("%s is empty; it must start with 0", offsets.name);
  return offsets.width() - 1;
}

Status CheckLayout(const KeysCall& call, int64_t count) {
  const CallerBatch& batch = call.batch;
  const Tensor& keys = call.keys.rows;
  KVS_TRY(CheckRange("the number of sequences", count, 0, kMaxBatch));
  if (batch.lengths.given() || batch.page_table.given())
    KVS_TRY(CheckIndices(AnyStrides(batch.lengths), {count}, "[count]"));
  if (keys.rank == 4) KVS_TRY(MustBeNull(batch.key_offsets, "unless keys has three axes"));
  if (batch.page_table.given()) {
    KVS_TRY(CheckIndices(AnyStrides(batch.page_table), {count, kAnySize}, "[count, width]"));
    if (keys.rank == 4 && keys.shape[1] > 0) return OkStatus();
    return Invalid(
        "keys must be [pages, slots, kv_heads, key_dim], with a slot or more, since "
        "page_table is given");
  }
  if (call.format != nullptr) return Invalid("page_table is null; a page format needs one");
  if (keys.rank == 4) {
    return CheckShape(AnyStrides(keys), {count, kAnySize, kAnySize, kAnySize},
                      "[count, tokens, kv_heads, key_dim]");
  }
  KVS_TRY(MustBeNull(batch.lengths, "when keys has three axes"));
  if (count <= 1 && !batch.key_offsets.given()) return OkStatus();
  return CheckIndices(AnyStrides(batch.key_offsets), {count + 1}, "[count + 1]");
}

Status CheckMarks(const KeysCall& call, const LayerStorage& sizes) {
  const CallerBatch& batch = call.batch;
  if (call.args.rope.given()) KVS_TRY(CheckRope(call.args.rope, sizes));
  const auto check = [&](const Tensor& marks, Type type) {
    if (!marks.given() || !batch.page_table.given())
      return MustBeNull(marks, "without a page_table");
    return CheckTyped(marks, type, {batch.count, batch.page_table.width()}, "[count, width]");
  };
  KVS_TRY(check(batch.slot_masks, Type::kI64));
  KVS_TRY(check(batch.position_offsets, Type::kI32));
  if (const int64_t slots = call.keys.rows.shape[1];
      batch.slot_masks.given() && slots > kPageTokens)
    return Invalid("keys has %d slots in a page; slot_masks covers at most 64", slots);
  if (batch.position_offsets.given() && !call.args.rope.given())
    return Invalid("rope is null; position_offsets needs one");
  return OkStatus();
}

Status CheckListsOverPages(const KeysCall& call) {
  const AttentionArgs& args = call.args;
  if (!args.positions.given()) return MustBeNull(args.bias, "without keys.positions");
  if (!call.batch.page_table.given()) return MustBeNull(args.positions, "without a page_table");
  if (args.queries.rank != 3)
    return Invalid("queries has a batch axis; keys.positions takes [rows, q_heads, key_dim]");
  return CheckLists(args);
}

StatusOr<LayerStorage> StorageOf(Backend& backend, const KeysCall& call,
                                 const LayerStorage& sizes) {
  if (call.format == nullptr) {
    KVS_TRY(MustBeNull(call.sealed, "without a page format"));
    return sizes;
  }
  if (&call.format->backend() != &backend) return Invalid("format belongs to another context");
  KVS_TRY(MustBeNull(call.keys.scales, "with a page format"));
  KVS_TRY(MustBeNull(call.values.scales, "with a page format"));
  KVS_TRY(call.format->CheckPool(AnyStrides(call.keys.rows), AnyStrides(call.values.rows)));
  const LayerStorage& storage = call.format->layer().storage;
  if (sizes.value_dim != storage.value_dim) {
    return Invalid("output has %d channels; the page format's value_dim is %d", sizes.value_dim,
                   storage.value_dim);
  }
  return call.sealed.given() ? call.format->Over(call.sealed) : storage;
}

}  // namespace

Status AttendKeys(Backend& backend, KeysCall& call, Stream stream) {
  KVS_ASSIGN(const LayerStorage sizes, SizesOf(call));
  CallerBatch& batch = call.batch;
  KVS_ASSIGN(batch.count, CountSequences(call));
  KVS_TRY(CheckLayout(call, batch.count));
  if (batch.marked() || call.args.rope.given()) KVS_TRY(CheckMarks(call, sizes));
  KVS_ASSIGN(const LayerStorage storage, StorageOf(backend, call, sizes));
  batch.sealed_pages = std::min(call.sealed.shape[0], PageRef::kMaxPages);
  batch.divisors = call.format != nullptr ? call.format->divisors() : nullptr;

  AttentionArgs& args = call.args;
  args.batch = &batch;
  args.layer = &storage;
  args.marked = batch.marked();
  const bool paged = batch.page_table.given();
  TokenTensors& tokens = paged ? args.pool : args.new_rows;
  KVS_ASSIGN(tokens.keys, WithScales(call.keys));
  KVS_ASSIGN(tokens.values, WithScales(sizes.values_in_keys ? call.keys : call.values));
  if (paged)
    KVS_TRY(CheckRange("the number of pages in keys", tokens.keys.rows.shape[0], 0,
                       PageRef::kMaxPages));
  const BatchShape shape{batch.count, call.keys.rows.rank == 3,
                         paged ? kAnySize : tokens.keys.rows.shape[1]};
  if (args.sparse != nullptr && storage.sealed().index == nullptr)
    return FailedPrecondition("keys has no page format with an index, which a budget needs");
  if (args.sparse != nullptr && args.queries.rank != 3)
    return Invalid("queries has a batch axis; a sparse call takes [rows, q_heads, key_dim]");
  KVS_TRY(CheckListsOverPages(call));
  KVS_TRY(
      CheckAttention(backend, args, shape, stream, call.workspace,
                     {&batch.query_offsets, &batch.key_offsets, &batch.lengths, &batch.page_table,
                      &batch.slot_masks, &batch.position_offsets, &call.sealed}));
  if (call.plan != nullptr) {
    KVS_TRY(call.plan->Admit(backend.Describe(), args, batch));
    KVS_ASSIGN(args.workspace, call.plan->WorkspaceOf(call.workspace));
    args.workspace.defer = call.defer;
  }
  return backend.Attend(args, stream);
}

}  // namespace kvs
