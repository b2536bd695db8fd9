#include "attend_options.h"

#include "arguments.h"
#include "structs.h"

namespace kvs {

static_assert(KVS_WALK_TOKENS == kWalkTokens && KVS_LEAST_SHARE_TOKENS == kLeastShareTokens &&
              KVS_MAX_SPARSE_QUERIES == kMaxSparseQueries && KVS_PAGE_TOKENS == kPageTokens);

StatusOr<kvs_attend_options> ReadAttendOptions(const kvs_attend_options* options) {
  KVS_ASSIGN(const kvs_attend_options given, ReadStruct(options, "options"));
  KVS_TRY(CheckFlags("options.flags", given.flags,
                     KVS_ATTEND_NO_APPEND | KVS_ATTEND_NOT_CAUSAL | KVS_ATTEND_DETERMINISTIC |
                         KVS_ATTEND_NAIVE | KVS_ATTEND_TREE | KVS_ATTEND_CHUNK_REVEALS |
                         KVS_ATTEND_MASK_REVEALS | KVS_ATTEND_HOPPER));
  KVS_TRY(CheckThreadLimit(given.threads));
  return given;
}

Status SetKernelOptions(uint64_t flags, int64_t splits, int64_t precision, KernelOptions& options) {
  static_assert(KVS_PRECISION_INT8 == static_cast<int>(Precision::kInt8));
  if (precision != KVS_PRECISION_DEFAULT && precision != KVS_PRECISION_INT8)
    return Invalid("precision is %d; it must be 0 or KVS_PRECISION_INT8", precision);
  options.precision = static_cast<Precision>(precision);
  options.deterministic = (flags & KVS_ATTEND_DETERMINISTIC) != 0;
  options.naive = (flags & KVS_ATTEND_NAIVE) != 0;
  options.splits = splits;
  if ((flags & KVS_ATTEND_HOPPER) != 0) options.requested_kernels |= KVS_KERNELS_HOPPER;
  return OkStatus();
}

Status ViewAttention(const kvs_tensor* queries, const kvs_tensor* output,
                     const kvs_attend_options& given, Device device, AttentionArgs& args) {
  const auto has = [&](kvs_attend_flag flag) { return (given.flags & flag) != 0; };
  KVS_ASSIGN(args.queries, ViewOf(queries, "queries", device));
  KVS_ASSIGN(args.output, ViewOf(output, "output", device));
  KVS_ASSIGN(args.sinks, ViewOf(given.sinks, "sinks", device));
  KVS_ASSIGN(args.slopes, ViewOf(given.alibi_slopes, "alibi_slopes", device));
  KVS_ASSIGN(args.mask_tensor.values, ViewOf(given.mask, "mask", device));
  KVS_ASSIGN(args.key_ranges, ViewOf(given.key_ranges, "key_ranges", device));
  KVS_ASSIGN(args.lse, ViewOf(given.lse, "lse", device));
  args.mask = {.causal = !has(KVS_ATTEND_NOT_CAUSAL),
               .window = given.window,
               .chunk = given.chunk,
               .chunk_reveals = has(KVS_ATTEND_CHUNK_REVEALS),
               .tensor_reveals = has(KVS_ATTEND_MASK_REVEALS),
               .tree = has(KVS_ATTEND_TREE)};
  args.scale = given.scale;
  args.softcap = given.softcap;
  return SetKernelOptions(given.flags, given.splits, given.precision, args);
}

Status ViewLists(const kvs_tensor* positions, const kvs_tensor* bias, Device device,
                 AttentionArgs& args) {
  KVS_ASSIGN(args.positions, ViewOf(positions, "positions", device));
  KVS_ASSIGN(args.bias, ViewOf(bias, "bias", device));
  return OkStatus();
}

Status ViewSparse(const kvs_sparse_options* options, int64_t layer, Device device,
                  SparseArgs& sparse, AttentionArgs& args) {
  KVS_TRY(NotNull(options, "sparse"));
  if (args.sparse != nullptr) return Invalid("sparse is given, and so is options.sparse");
  KVS_ASSIGN(const kvs_sparse_options given, ReadStruct(options, "sparse"));
  KVS_TRY(CheckFlags("sparse.flags", given.flags, KVS_SPARSE_ALWAYS));
  KVS_TRY(CheckRange("sparse.rule", given.rule, KVS_RULE_SAMPLE, KVS_RULE_TOP_K));
  args.sparse = &sparse;
  sparse.budget_tokens = given.budget_tokens;
  sparse.budget_share = given.budget_share;
  sparse.seed = SparseRule::SeedOfLayer(given.seed, layer);
  sparse.top_k = given.rule == KVS_RULE_TOP_K;
  sparse.always = (given.flags & KVS_SPARSE_ALWAYS) != 0;
  KVS_ASSIGN(sparse.dense, ViewOf(given.dense, "dense", device));
  KVS_ASSIGN(sparse.tokens_read, ViewOf(given.tokens_read, "tokens_read", device));
  KVS_ASSIGN(sparse.sampled_share, ViewOf(given.sampled_share, "sampled_share", device));
  KVS_ASSIGN(sparse.positions, ViewOf(given.positions, "positions", device));
  KVS_ASSIGN(sparse.probabilities, ViewOf(given.probabilities, "probabilities", device));
  return OkStatus();
}

}  // namespace kvs
