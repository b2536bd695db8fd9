#include "arguments.h"
#include "attend_options.h"
#include "barrier.h"
#include "ops/attention/attend.h"

using kvs::AttendCall;
using kvs::Device;
using kvs::Status;
using kvs::ViewOf;

namespace {

// `extend` adds the arguments of one kind of call.
kvs_error* Attend(kvs_sequence* const* sequences, int64_t count, const int64_t* offsets,
                  int64_t layer, const kvs_tensor* queries, const kvs_tensor* keys,
                  const kvs_tensor* values, const kvs_attend_options* options,
                  const kvs_tensor* output, void* stream,
                  absl::FunctionRef<Status(AttendCall&, Device)> extend) {
  return kvs::Guard([&]() -> Status {
    KVS_ASSIGN(const kvs::Sequences batch, kvs::SequencesOf(sequences, count));
    KVS_ASSIGN(const kvs_attend_options given, kvs::ReadAttendOptions(options));
    const kvs::ThreadLimit limit(given.threads);
    if (batch.empty()) return kvs::CheckNoRows(queries, "queries");
    const Device device = batch[0]->cache().backend().device();
    AttendCall call;
    call.batch = batch;
    call.offsets = offsets;
    call.kv_offsets = given.kv_offsets;
    call.layer = layer;
    KVS_TRY(kvs::ViewAttention(queries, output, given, device, call.args));
    KVS_ASSIGN(call.keys, ViewOf(keys, "keys", device));
    KVS_ASSIGN(call.values, ViewOf(values, "values", device));
    call.append = (given.flags & KVS_ATTEND_NO_APPEND) == 0;
    call.listed = given.positions != nullptr || given.bias != nullptr;
    if (call.listed) KVS_TRY(kvs::ViewLists(given.positions, given.bias, device, call.args));
    std::optional<kvs::SparseArgs> budget;
    if (given.sparse != nullptr)
      KVS_TRY(kvs::ViewSparse(given.sparse, layer, device, budget.emplace(), call.args));
    KVS_TRY(extend(call, device));
    return kvs::Attend(call, stream);
  });
}

}  // namespace

kvs_error* kvs_batch_attend(kvs_sequence* const* sequences, int64_t count, const int64_t* offsets,
                            int64_t layer, const kvs_tensor* queries, const kvs_tensor* keys,
                            const kvs_tensor* values, const kvs_attend_options* options,
                            const kvs_tensor* output, void* stream) {
  return Attend(sequences, count, offsets, layer, queries, keys, values, options, output, stream,
                [](AttendCall&, Device) { return kvs::OkStatus(); });
}

kvs_error* kvs_batch_attend_sparse(kvs_sequence* const* sequences, int64_t count,
                                   const int64_t* offsets, int64_t layer, const kvs_tensor* queries,
                                   const kvs_tensor* keys, const kvs_tensor* values,
                                   const kvs_attend_options* options,
                                   const kvs_sparse_options* sparse, const kvs_tensor* output,
                                   void* stream) {
  kvs::SparseArgs budget;
  return Attend(sequences, count, offsets, layer, queries, keys, values, options, output, stream,
                [&](AttendCall& call, Device device) {
                  return kvs::ViewSparse(sparse, layer, device, budget, call.args);
                });
}

kvs_error* kvs_batch_attend_positions(kvs_sequence* const* sequences, int64_t count,
                                      const int64_t* offsets, int64_t layer,
                                      const kvs_tensor* queries, const kvs_tensor* keys,
                                      const kvs_tensor* values, const kvs_attend_options* options,
                                      const kvs_tensor* positions, const kvs_tensor* bias,
                                      const kvs_tensor* output, void* stream) {
  return Attend(sequences, count, offsets, layer, queries, keys, values, options, output, stream,
                [&](AttendCall& call, Device device) -> Status {
                  if (std::exchange(call.listed, true))
                    return kvs::Invalid("options has positions or a bias, and so has the call");
                  return kvs::ViewLists(positions, bias, device, call.args);
                });
}
