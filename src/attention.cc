#include "arguments.h"
#include "ops/attend.h"
#include "structs.h"

using kvs::AttendCall;
using kvs::Device;
using kvs::Status;
using kvs::ViewOf;

static_assert(KVS_WALK_TOKENS == kvs::kWalkTokens &&
              KVS_LEAST_SHARE_TOKENS == kvs::kLeastShareTokens &&
              KVS_PAGE_TOKENS == kvs::kPageTokens);

namespace {

// The arguments that every attention call has.
struct Common {
  kvs_sequence* const* sequences;
  int64_t count;
  const int64_t* offsets;
  int64_t layer;
  const kvs_tensor* queries;
  const kvs_tensor* keys;
  const kvs_tensor* values;
  const kvs_attend_options* options;
  const kvs_tensor* output;
  void* stream;
};

// `extend` adds the arguments of one kind of call.
kvs_error* Attend(const Common& common, absl::FunctionRef<Status(AttendCall&, Device)> extend) {
  return kvs::Guard([&]() -> Status {
    KVS_ASSIGN(const kvs::Sequences batch, kvs::SequencesOf(common.sequences, common.count));
    KVS_ASSIGN(const kvs_attend_options given, kvs::ReadStruct(common.options, "options"));
    KVS_TRY(kvs::CheckFlags("options.flags", given.flags,
                            KVS_ATTEND_NO_APPEND | KVS_ATTEND_NOT_CAUSAL));
    if (batch.empty()) return kvs::CheckNoRows(common.queries, "queries");
    const Device device = batch[0]->cache().backend().device();
    AttendCall call;
    call.batch = batch;
    call.offsets = common.offsets;
    call.kv_offsets = given.kv_offsets;
    call.layer = common.layer;
    KVS_ASSIGN(call.queries, ViewOf(common.queries, "queries", device));
    KVS_ASSIGN(call.keys, ViewOf(common.keys, "keys", device));
    KVS_ASSIGN(call.values, ViewOf(common.values, "values", device));
    KVS_ASSIGN(call.sinks, ViewOf(given.sinks, "sinks", device));
    KVS_ASSIGN(call.output, ViewOf(common.output, "output", device));
    KVS_ASSIGN(call.lse, ViewOf(given.lse, "lse", device));
    call.append = (given.flags & KVS_ATTEND_NO_APPEND) == 0;
    call.causal = (given.flags & KVS_ATTEND_NOT_CAUSAL) == 0;
    call.scale = given.scale;
    call.softcap = given.softcap;
    call.splits = given.splits;
    KVS_TRY(extend(call, device));
    return kvs::Attend(call, common.stream);
  });
}

Status ReadSparse(const kvs_sparse_options* options, Device device, kvs::SparseCall& call) {
  KVS_TRY(kvs::NotNull(options, "sparse"));
  KVS_ASSIGN(const kvs_sparse_options given, kvs::ReadStruct(options, "sparse"));
  KVS_TRY(kvs::CheckFlags("sparse.flags", given.flags, KVS_SPARSE_ALWAYS));
  KVS_TRY(kvs::CheckRange("sparse.rule", given.rule, KVS_RULE_SAMPLE, KVS_RULE_TOP_K));
  call.budget_tokens = given.budget_tokens;
  call.budget_share = given.budget_share;
  call.args.seed = given.seed;
  call.args.top_k = given.rule == KVS_RULE_TOP_K;
  call.args.always = (given.flags & KVS_SPARSE_ALWAYS) != 0;
  KVS_ASSIGN(call.args.dense, ViewOf(given.dense, "dense", device));
  KVS_ASSIGN(call.args.tokens_read, ViewOf(given.tokens_read, "tokens_read", device));
  KVS_ASSIGN(call.args.sampled_share, ViewOf(given.sampled_share, "sampled_share", device));
  KVS_ASSIGN(call.args.positions, ViewOf(given.positions, "positions", device));
  KVS_ASSIGN(call.args.probabilities, ViewOf(given.probabilities, "probabilities", device));
  return kvs::OkStatus();
}

}  // namespace

kvs_error* kvs_batch_attend(kvs_sequence* const* sequences, int64_t count, const int64_t* offsets,
                            int64_t layer, const kvs_tensor* queries, const kvs_tensor* keys,
                            const kvs_tensor* values, const kvs_attend_options* options,
                            const kvs_tensor* output, void* stream) {
  return Attend({sequences, count, offsets, layer, queries, keys, values, options, output, stream},
                [](AttendCall&, Device) { return kvs::OkStatus(); });
}

kvs_error* kvs_batch_attend_sparse(kvs_sequence* const* sequences, int64_t count,
                                   const int64_t* offsets, int64_t layer, const kvs_tensor* queries,
                                   const kvs_tensor* keys, const kvs_tensor* values,
                                   const kvs_attend_options* options,
                                   const kvs_sparse_options* sparse, const kvs_tensor* output,
                                   void* stream) {
  return Attend({sequences, count, offsets, layer, queries, keys, values, options, output, stream},
                [&](AttendCall& call, Device device) {
                  return ReadSparse(sparse, device, call.sparse.emplace());
                });
}

kvs_error* kvs_batch_attend_positions(kvs_sequence* const* sequences, int64_t count,
                                      const int64_t* offsets, int64_t layer,
                                      const kvs_tensor* queries, const kvs_tensor* keys,
                                      const kvs_tensor* values, const kvs_attend_options* options,
                                      const kvs_tensor* positions, const kvs_tensor* bias,
                                      const kvs_tensor* output, void* stream) {
  return Attend({sequences, count, offsets, layer, queries, keys, values, options, output, stream},
                [&](AttendCall& call, Device device) -> Status {
                  call.listed = true;
                  KVS_ASSIGN(call.positions, ViewOf(positions, "positions", device));
                  KVS_ASSIGN(call.bias, ViewOf(bias, "bias", device));
                  return kvs::OkStatus();
                });
}
