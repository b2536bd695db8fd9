#include "keys.h"

#include "arguments.h"
#include "attend_options.h"
#include "layers.h"
#include "structs.h"

namespace kvs {
namespace {

// What only a page table can have.
Status ViewMarksAndLists(const kvs_keys& given, Device device, KeysCall& call) {
  KVS_ASSIGN(call.batch.slot_masks, ViewOf(given.slot_masks, "slot_masks", device));
  KVS_ASSIGN(call.batch.position_offsets,
             ViewOf(given.position_offsets, "position_offsets", device));
  KVS_ASSIGN(call.args.rope, ViewRope(given.rope));
  KVS_ASSIGN(call.args.positions, ViewOf(given.positions, "keys.positions", device));
  KVS_ASSIGN(call.args.bias, ViewOf(given.bias, "bias", device));
  return OkStatus();
}

Status ViewKeys(const kvs_keys* keys, Device device, KeysCall& call) {
  KVS_TRY(NotNull(keys, "keys"));
  KVS_ASSIGN(const kvs_keys given, ReadStruct(keys, "keys"));
  KVS_ASSIGN(call.keys.rows, ViewOf(given.keys, "keys", device));
  KVS_ASSIGN(call.values.rows, ViewOf(given.values, "values", device));
  KVS_ASSIGN(call.keys.scales, ViewOf(given.key_scales, "key_scales", device));
  KVS_ASSIGN(call.values.scales, ViewOf(given.value_scales, "value_scales", device));
  KVS_ASSIGN(call.batch.key_offsets, ViewOf(given.offsets, "keys.offsets", device));
  KVS_ASSIGN(call.batch.lengths, ViewOf(given.lengths, "lengths", device));
  KVS_ASSIGN(call.batch.page_table, ViewOf(given.page_table, "page_table", device));
  KVS_ASSIGN(call.sealed, ViewOf(given.sealed, "sealed", device));
  call.format = given.format != nullptr ? &given.format->format : nullptr;
  call.layer = given.layer;
  const bool plain = given.slot_masks == nullptr && given.position_offsets == nullptr &&
                     given.rope == nullptr && given.positions == nullptr && given.bias == nullptr;
  return plain ? OkStatus() : ViewMarksAndLists(given, device, call);
}

}  // namespace

kvs_error* AttendToKeys(const KeysArguments& arguments,
                        absl::FunctionRef<Status(KeysCall&, Device)> extend) {
  return Guard([&]() -> Status {
    KVS_TRY(NotNull(arguments.context, "context"));
    Backend& backend = *arguments.context->backend;
    const Device device = backend.device();
    KVS_ASSIGN(const kvs_attend_options given, ReadAttendOptions(arguments.options));
    const ThreadLimit limit(given.threads);
    if (given.kv_offsets != nullptr)
      return Invalid("options.kv_offsets is for a cache; give keys.offsets instead");
    if (given.positions != nullptr || given.bias != nullptr)
      return Invalid("options.positions and bias are for a cache; give keys.positions instead");
    KeysCall call;
    KVS_TRY(ViewAttention(arguments.queries, arguments.output, given, device, call.args));
    KVS_ASSIGN(call.batch.query_offsets, ViewOf(arguments.offsets, "offsets", device));
    KVS_TRY(ViewKeys(arguments.keys, device, call));
    std::optional<SparseArgs> budget;
    if (given.sparse != nullptr)
      KVS_TRY(ViewSparse(given.sparse, call.layer, device, budget.emplace(), call.args));
    KVS_TRY(extend(call, device));
    return AttendKeys(backend, call, arguments.stream);
  });
}

}  // namespace kvs

kvs_error* kvs_attention(kvs_context* context, const kvs_tensor* queries, const kvs_tensor* offsets,
                         const kvs_keys* keys, const kvs_attend_options* options,
                         const kvs_tensor* output, void* stream) {
  return kvs::AttendToKeys({context, queries, offsets, keys, options, output, stream},
                           [](kvs::KeysCall&, kvs::Device) { return kvs::OkStatus(); });
}

kvs_error* kvs_attention_sparse(kvs_context* context, const kvs_tensor* queries,
                                const kvs_tensor* offsets, const kvs_keys* keys,
                                const kvs_attend_options* options, const kvs_sparse_options* sparse,
                                const kvs_tensor* output, void* stream) {
  kvs::SparseArgs budget;
  return kvs::AttendToKeys({context, queries, offsets, keys, options, output, stream},
                           [&](kvs::KeysCall& call, kvs::Device device) {
                             return kvs::ViewSparse(sparse, call.layer, device, budget, call.args);
                           });
}
