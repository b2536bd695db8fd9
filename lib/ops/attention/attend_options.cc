#include "ops/attention/attend_options.h"

#include <cmath>

#include "cache/layer.h"
#include "core/random.h"
#include "core/tensor_axes.h"

namespace kvs {
namespace {

Status CheckScalars(const AttendOptions& options) {
  if (!(std::fabs(options.scale) <= kMaxEncodable))
    return Invalid("scale is %g; it must be finite, and at most 2^100", options.scale);
  if (!(options.softcap >= 0 && options.softcap <= kMaxEncodable))
    return Invalid("softcap is %g; it must be finite and positive, or 0 for none", options.softcap);
  KVS_TRY(CheckRange("window", options.mask.window, 0, kMaxTokens));
  KVS_TRY(CheckRange("chunk", options.mask.chunk, 0, kMaxTokens));
  return CheckRange("splits", options.splits, 0, kMaxSplits);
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
StatusOr<MaskTensor> BroadcastMask(const AttendOptions& options, const Tensor& queries,
                                   BatchShape batch) {
  const Tensor& given = options.mask_tensor;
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

Status CheckBudget(const SparseArgs& sparse) {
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

Status CheckReports(const SparseArgs& sparse, int64_t count, const AttentionArgs& args) {
  const int64_t rows = args.queries.shape[1];
  const int64_t q_heads = args.q_heads();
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

// Overlaps are judged more finely between tensors whose first axes step alike.
Tensor WithoutUnitBatch(const Tensor& tensor) {
  return tensor.rank > 1 && tensor.shape[0] == 1 ? SliceOf(tensor, 0) : tensor;
}

}  // namespace

Status ApplyOptions(const AttendOptions& options, const Tensor& queries, const Tensor& output,
                    BatchShape batch, AttentionArgs& args) {
  KVS_TRY(CheckScalars(options));
  KVS_TRY(CheckMaskFlags(options.mask, options.mask_tensor));
  KVS_TRY(CheckLse(options.lse, queries));
  const int64_t heads = queries.shape[queries.rank - 2];
  for (const Tensor* per_head : {&options.sinks, &options.slopes}) {
    if (per_head->given()) KVS_TRY(CheckTyped(*per_head, Type::kF32, {heads}, "[q_heads]"));
  }
  if (options.key_ranges.given())
    KVS_TRY(CheckIndices(AnyStrides(options.key_ranges), {batch.count, 2}, "[count, 2]"));
  KVS_ASSIGN(args.mask_tensor, BroadcastMask(options, queries, batch));
  args.queries = WithRank(queries, 4);
  args.output = WithRank(output, 4);
  args.lse = WithRank(options.lse, 3);
  args.sinks = options.sinks;
  args.slopes = options.slopes;
  args.key_ranges = options.key_ranges;
  args.mask = options.mask;
  args.scale =
      options.scale != 0 ? options.scale : 1 / std::sqrt(static_cast<float>(args.layer->key_dim));
  args.softcap = options.softcap;
  args.splits = static_cast<int>(options.splits);
  args.deterministic = options.deterministic;
  args.naive = options.naive;
  args.hopper = options.hopper;
  return OkStatus();
}

Status CheckContents(Backend& backend, const AttendOptions& options, const Tensor& queries,
                     Stream stream) {
  KVS_TRY(backend.CheckMagnitudes(queries, kMaxEncodable, stream));
  KVS_TRY(backend.CheckMagnitudes(options.slopes, 0x1p60F, stream));
  KVS_TRY(backend.CheckLogits(options.sinks, stream));
  if (options.mask_tensor.type == Type::kBool) return OkStatus();
  return backend.CheckLogits(options.mask_tensor, stream);
}

StatusOr<SparseArgs> PrepareSparse(SparseArgs sparse, int64_t layer, int64_t count,
                                   const AttentionArgs& args) {
  if (args.naive) return Invalid("flags has KVS_ATTEND_NAIVE; the naive kernel is not sparse");
  KVS_TRY(CheckBudget(sparse));
  KVS_TRY(CheckReports(sparse, count, args));
  sparse.seed = MixBits(MixBits(sparse.seed) + kGoldenGamma * (static_cast<uint64_t>(layer) + 1));
  return sparse;
}

Status CheckOverlaps(const AttentionArgs& args, const SparseArgs* sparse, const Tensor& workspace,
                     std::initializer_list<const Tensor*> more) {
  const TokenTensors& tokens = args.pool.given() ? args.pool : args.new_rows;
  const Tensor output = WithoutUnitBatch(args.output);
  const Tensor lse = WithoutUnitBatch(args.lse);
  const Tensor queries = WithoutUnitBatch(args.queries);
  const Tensor keys = WithoutUnitBatch(tokens.keys.rows);
  const Tensor values = WithoutUnitBatch(tokens.values.rows);
  const auto check = [&](std::initializer_list<const Tensor*> outputs) {
    KVS_TRY(CheckOutputs(
        outputs, {&queries, &keys, &values, &tokens.keys.scales, &tokens.values.scales, &args.sinks,
                  &args.slopes, &args.mask_tensor.values, &args.key_ranges}));
    return CheckOutputs(outputs, more);
  };
  if (sparse == nullptr) return check({&output, &lse, &workspace});
  return check({&output, &lse, &sparse->dense, &sparse->tokens_read, &sparse->sampled_share,
                &sparse->positions, &sparse->probabilities});
}

}  // namespace kvs
