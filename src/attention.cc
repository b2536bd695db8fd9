#include "arguments.h"
#include "ops/attend.h"
#include "structs.h"

kvs_error* kvs_batch_attend(kvs_sequence* const* sequences, int64_t count, const int64_t* offsets,
                            int64_t layer, const kvs_tensor* queries, const kvs_tensor* keys,
                            const kvs_tensor* values, const kvs_attend_options* options,
                            const kvs_tensor* output, void* stream) {
  return kvs::Guard([&]() -> kvs::Status {
    KVS_ASSIGN(const kvs::Sequences batch, kvs::SequencesOf(sequences, count));
    KVS_ASSIGN(const kvs_attend_options given, kvs::ReadStruct(options, "options"));
    KVS_TRY(kvs::CheckFlags("options.flags", given.flags,
                            KVS_ATTEND_NO_APPEND | KVS_ATTEND_NOT_CAUSAL));
    if (batch.empty()) return kvs::CheckNoRows(queries, "queries");
    const kvs::Device device = batch[0]->cache().backend().device();
    kvs::AttendCall call;
    call.batch = batch;
    call.offsets = offsets;
    call.kv_offsets = given.kv_offsets;
    call.layer = layer;
    KVS_ASSIGN(call.queries, kvs::ViewOf(queries, "queries", device));
    KVS_ASSIGN(call.keys, kvs::ViewOf(keys, "keys", device));
    KVS_ASSIGN(call.values, kvs::ViewOf(values, "values", device));
    KVS_ASSIGN(call.sinks, kvs::ViewOf(given.sinks, "sinks", device));
    KVS_ASSIGN(call.output, kvs::ViewOf(output, "output", device));
    KVS_ASSIGN(call.lse, kvs::ViewOf(given.lse, "lse", device));
    call.append = (given.flags & KVS_ATTEND_NO_APPEND) == 0;
    call.causal = (given.flags & KVS_ATTEND_NOT_CAUSAL) == 0;
    call.scale = given.scale;
    call.softcap = given.softcap;
    call.splits = given.splits;
    return kvs::Attend(call, stream);
  });
}
