#include "ops/attention/call_checks.h"

#include <algorithm>
#include <cmath>

#include "cache/layer.h"
#include "core/tensor_axes.h"

namespace kvs {
namespace {

constexpr float kMaxSlope = 0x1p60F;
constexpr float kLeastSoftcap = 0x1p-100F;  // Smaller ones act as this, whose inverse is finite.

Status CheckScalars(const AttentionOptions& options) {
  if (!(std::fabs(options.scale) <= kMaxEncodable))
    return Invalid("scale is %g; it must be finite, and at most 2^100", options.scale);
  if (!(options.softcap >= 0 && options.softcap <= kMaxEncodable))
    return Invalid("softcap is %g; it must be finite and positive, or 0 for none", options.softcap);
  KVS_TRY(CheckRange("window", options.mask.window, 0, kMaxTokens));
  KVS_TRY(CheckRange("chunk", options.mask.chunk, 0, kMaxTokens));
  return CheckRange("splits", options.splits, 0, kMaxSplits);
}

LogitRule LogitRuleOf(const AttentionOptions& options, int key_dim) {
  const float scale =
      options.scale != 0 ? options.scale : 1 / std::sqrt(static_cast<float>(key_dim));
  LogitRule rule{.scale = scale * kLog2E};
  if (options.softcap != 0) {
    rule.softcap = std::max(options.softcap * kLog2E, kLeastSoftcap);
    rule.inverse_softcap = 1 / rule.softcap;
  }
  return rule;
}

Status CheckMaskFlags(const Mask& mask, const Tensor& tensor) {
  if (mask.chunk_reveals && mask.chunk == 0)
    return Invalid("chunk is 0; KVS_ATTEND_CHUNK_REVEALS needs one");
  if (mask.tree && !tensor.given()) return Invalid("mask is null; KVS_ATTEND_TREE needs one");
  if (mask.tree && mask.tensor_reveals)
    return Invalid("flags has KVS_ATTEND_TREE and KVS_ATTEND_MASK_REVEALS; give at most one");
  if (mask.tensor_reveals && (!tensor.given() || tensor.type != Type::kBool))
    return Invalid("mask is null or not bool; KVS_ATTEND_MASK_REVEALS needs a bool mask");
  return OkStatus();
}

// Sizes that depend on the sequences' lengths are left to the backend.
StatusOr<MaskTensor> BroadcastMask(const AttentionOptions& options, const Tensor& queries,
                                   const BatchShape& batch) {
  const Tensor& given = options.mask_tensor.values;
  if (!given.given()) return MaskTensor();
  if (given.type != Type::kBool && !IsFloat(given.type))
    return Invalid("mask has type %s; it must be bool, f32, f16 or bf16", NameOf(given.type));
  const bool packed = queries.rank == 3 && given.rank < 4;
  const MaskTensor mask{Broadcast(given, 4), packed,
                        packed && batch.packed_keys && !options.mask.tree};
  const bool whole_rows = packed || queries.rank == 4;
  const bool whole_columns = !options.mask.tree && (mask.packed_columns || !batch.packed_keys);
  const std::array<int64_t, 4> sizes{batch.count, queries.shape[queries.rank - 2],
                                     whole_rows ? queries.shape[queries.rank - 3] : kAnySize,
                                     whole_columns ? batch.key_rows : kAnySize};
  constexpr const char* kAxes[] = {"sequences", "query heads", "queries", "keys"};
  for (int axis = 0; axis < 4; ++axis) {
    const int64_t size = mask.values.shape[axis];
    if (size == 1 || size == sizes[axis] || sizes[axis] == kAnySize) continue;
    return Invalid("mask has shape[%d] = %d; it must be 1 or the number of %s, %d",
                   axis - 4 + given.rank, size, kAxes[axis], sizes[axis]);
  }
  return mask;
}

Status CheckLse(const Tensor& lse, const Tensor& queries) {
  const auto& shape = queries.shape;
  if (!lse.given()) return OkStatus();
  if (queries.rank == 3)
    return CheckTyped(AnyStrides(lse), Type::kF32, {shape[0], shape[1]}, "[rows, q_heads]");
  return CheckTyped(AnyStrides(lse), Type::kF32, {shape[0], shape[1], shape[2]},
                    "[count, queries, q_heads]");
}

Status CheckOptions(const AttentionArgs& args, int64_t count) {
  KVS_TRY(CheckScalars(args));
  KVS_TRY(CheckMaskFlags(args.mask, args.mask_tensor.values));
  KVS_TRY(CheckLse(args.lse, args.queries));
  const int64_t heads = args.queries.shape[args.queries.rank - 2];
  for (const Tensor* per_head : {&args.sinks, &args.slopes}) {
    if (per_head->given()) KVS_TRY(CheckTyped(*per_head, Type::kF32, {heads}, "[q_heads]"));
  }
  if (!args.key_ranges.given()) return OkStatus();
  return CheckIndices(AnyStrides(args.key_ranges), {count, 2}, "[count, 2]");
}

Status CheckSparse(const AttentionArgs& args, int64_t count) {
  const SparseArgs& sparse = *args.sparse;
  if (args.naive) return Invalid("flags has KVS_ATTEND_NAIVE; the naive kernel is not sparse");
  KVS_TRY(CheckBudget(sparse));
  const int64_t rows = args.queries.shape[0];
  const int64_t q_heads = args.queries.shape[1];
  const int64_t kv_heads = args.layer->heads;
  if (sparse.dense.given()) KVS_TRY(CheckTyped(sparse.dense, Type::kBool, {count}, "[count]"));
  if (sparse.tokens_read.given())
    KVS_TRY(CheckTyped(sparse.tokens_read, Type::kI32, {rows, q_heads}, "[rows, q_heads]"));
  if (sparse.sampled_share.given())
    KVS_TRY(CheckTyped(sparse.sampled_share, Type::kF32, {rows, q_heads}, "[rows, q_heads]"));
  if (sparse.positions.given() || sparse.probabilities.given()) {
    KVS_TRY(CheckTyped(sparse.positions, Type::kI32, {count, kv_heads, kAnySize},
                       "[count, kv_heads, capacity]"));
  }
  if (!sparse.probabilities.given()) return OkStatus();
  return CheckTyped(sparse.probabilities, Type::kF32, {count, kv_heads, sparse.positions.width()},
                    "[count, kv_heads, capacity]");
}

// The overlap check is more exact between tensors whose first axes have the same stride.
Tensor WithoutUnitBatch(const Tensor& tensor) {
  return tensor.rank > 1 && tensor.shape[0] == 1 ? SliceOf(tensor, 0) : tensor;
}

Status CheckOverlaps(const AttentionArgs& args, const Tensor& workspace,
                     std::initializer_list<const Tensor*> more) {
  const TokenTensors& tokens = args.pool.given() ? args.pool : args.new_rows;
  const Tensor output = WithoutUnitBatch(args.output);
  const Tensor lse = WithoutUnitBatch(args.lse);
  const Tensor queries = WithoutUnitBatch(args.queries);
  const Tensor keys = WithoutUnitBatch(tokens.keys.rows);
  const Tensor values = WithoutUnitBatch(tokens.values.rows);
  const auto check = [&](std::initializer_list<const Tensor*> outputs) {
    KVS_TRY(CheckOutputs(
        outputs,
        {&queries, &keys, &values, &tokens.keys.scales, &tokens.values.scales, &args.sinks,
         &args.slopes, &args.mask_tensor.values, &args.key_ranges, &args.positions, &args.bias}));
    return more.size() > 0 ? CheckOutputs(outputs, more) : OkStatus();
  };
  const SparseArgs* sparse = args.sparse;
  if (sparse == nullptr) return check({&output, &lse, &workspace});
  return check({&output, &lse, &workspace, &sparse->dense, &sparse->tokens_read,
                &sparse->sampled_share, &sparse->positions, &sparse->probabilities});
}

// With four axes a mask's first is for sequences. With two or three, it has the queries' rows.
Status CheckMaskTerms(Backend& backend, const Tensor& given, OwnedRows rows, Stream stream) {
  const Tensor mask = WithoutRepeats(given);
  const auto check = [&](const Tensor& part) { return backend.CheckLogits(part, stream); };
  const int axis = mask.rank == 4 ? 0 : mask.rank - 2;
  if (!rows || axis < 0 || mask.shape[axis] == 1) return check(mask);
  if (mask.rank < 4) return CheckOwnedRows(mask, rows, check, axis);
  absl::InlinedVector<RowRange, 16> sequences;
  for (const RowRange& own : *rows)
    sequences.push_back({std::ssize(sequences), std::min<int64_t>(own.count, 1)});
  return CheckOwnedRows(mask, sequences, check);
}

Status CheckContents(Backend& backend, const AttentionArgs& args, const BatchShape& batch,
                     Stream stream) {
  KVS_TRY(CheckRowMagnitudes(backend, args.queries, batch.rows, kMaxEncodable, stream));
  if (args.slopes.given()) KVS_TRY(backend.CheckMagnitudes(args.slopes, kMaxSlope, stream));
  if (args.sinks.given()) KVS_TRY(backend.CheckLogits(args.sinks, stream));
  const Tensor& mask = args.mask_tensor.values;
  if (!mask.given() || mask.type == Type::kBool) return OkStatus();
  return CheckMaskTerms(backend, mask, batch.rows, stream);
}

}  // namespace

Status CheckBudget(const SparseRule& sparse) {
  if (sparse.budget_tokens < 0)
    return Invalid("budget_tokens is %d; it must be positive", sparse.budget_tokens);
  if (!(sparse.budget_share >= 0 && sparse.budget_share <= 1))
    return Invalid("budget_share is %g; it must be above 0 and at most 1", sparse.budget_share);
  if ((sparse.budget_tokens == 0) == (sparse.budget_share == 0)) {
    return Invalid("budget_tokens is %d and budget_share is %g; exactly one must be above 0",
                   sparse.budget_tokens, sparse.budget_share);
  }
  return OkStatus();
}

Status CheckLists(const AttentionArgs& args) {
  if (args.naive) return Invalid("flags has KVS_ATTEND_NAIVE; the naive kernel takes no positions");
  if (args.sparse != nullptr)
    return Invalid("%s must be null in a sparse call", args.positions.name);
  const int64_t rows = args.queries.shape[0];
  KVS_TRY(CheckIndices(args.positions, {rows, kAnySize, kAnySize}, "[rows, lists, width]"));
  const int64_t lists = args.positions.shape[1];
  if (lists != 1 && lists != args.layer->heads && lists != args.queries.shape[1]) {
    return Invalid("positions has %d lists; it must have 1, kv_heads = %d or q_heads = %d", lists,
                   args.layer->heads, args.queries.shape[1]);
  }
  KVS_TRY(CheckRange("the width of positions", args.positions.width(), 0, kMaxTokens));
  if (!args.bias.given()) return OkStatus();
  return CheckTyped(args.bias, Type::kF32, {rows, lists, args.positions.width()},
                    "[rows, lists, width]");
}

Status CheckAttention(Backend& backend, AttentionArgs& args, const BatchShape& batch, Stream stream,
                      const Tensor& workspace, std::initializer_list<const Tensor*> more_inputs) {
  KVS_TRY(CheckOptions(args, batch.count));
  KVS_ASSIGN(const MaskTensor mask, BroadcastMask(args, args.queries, batch));
  if (args.sparse != nullptr) KVS_TRY(CheckSparse(args, batch.count));
  KVS_TRY(CheckOverlaps(args, workspace, more_inputs));
  // Only the device knows which rows resident requests use.
  if (!args.resident.given()) KVS_TRY(CheckContents(backend, args, batch, stream));

  args.logits = LogitRuleOf(args, args.layer->key_dim);
  args.mask_tensor = mask;
  args.queries = WithRank(args.queries, 4);
  args.output = WithRank(args.output, 4);
  args.lse = WithRank(args.lse, 3);
  return OkStatus();
}

}  // namespace kvs
