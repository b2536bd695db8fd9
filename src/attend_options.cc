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
  return given;
}

Status ViewOptions(const kvs_attend_options& given, Device device, AttendOptions& options) {
  const auto has = [&](kvs_attend_flag flag) { return (given.flags & flag) != 0; };
  KVS_ASSIGN(options.sinks, ViewOf(given.sinks, "sinks", device));
  KVS_ASSIGN(options.slopes, ViewOf(given.alibi_slopes, "alibi_slopes", device));
  KVS_ASSIGN(options.mask_tensor, ViewOf(given.mask, "mask", device));
  KVS_ASSIGN(options.key_ranges, ViewOf(given.key_ranges, "key_ranges", device));
  KVS_ASSIGN(options.lse, ViewOf(given.lse, "lse", device));
  options.mask = {.causal = !has(KVS_ATTEND_NOT_CAUSAL),
                  .window = given.window,
                  .chunk = given.chunk,
                  .chunk_reveals = has(KVS_ATTEND_CHUNK_REVEALS),
                  .tensor_reveals = has(KVS_ATTEND_MASK_REVEALS),
                  .tree = has(KVS_ATTEND_TREE)};
  options.scale = given.scale;
  options.softcap = given.softcap;
  options.splits = given.splits;
  options.deterministic = has(KVS_ATTEND_DETERMINISTIC);
  options.naive = has(KVS_ATTEND_NAIVE);
  options.hopper = has(KVS_ATTEND_HOPPER);
  return OkStatus();
}

Status ReadSparse(const kvs_sparse_options* options, Device device, SparseArgs& sparse) {
  KVS_TRY(NotNull(options, "sparse"));
  KVS_ASSIGN(const kvs_sparse_options given, ReadStruct(options, "sparse"));
  KVS_TRY(CheckFlags("sparse.flags", given.flags, KVS_SPARSE_ALWAYS));
  KVS_TRY(CheckRange("sparse.rule", given.rule, KVS_RULE_SAMPLE, KVS_RULE_TOP_K));
  sparse.budget_tokens = given.budget_tokens;
  sparse.budget_share = given.budget_share;
  sparse.seed = given.seed;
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
