#include "ops/linear_ops.h"

#include <cmath>

#include "arguments.h"
#include "structs.h"

namespace kvs {
namespace {

static_assert(KVS_MAX_RANK == kMaxAdapterRank && KVS_NO_ADAPTER == kNoAdapter);

Status ReadAdapter(const kvs_adapter* given, Device device, LowRankAdapter& adapter) {
  if (given == nullptr) return OkStatus();
  KVS_ASSIGN(const kvs_adapter fields, ReadStruct(given, "kvs_adapter"));
  KVS_TRY(NotNull(fields.a, "a"));
  KVS_ASSIGN(adapter.a, ViewOf(fields.a, "a", device));
  KVS_ASSIGN(adapter.b, ViewOf(fields.b, "b", device));
  if (!(std::fabs(fields.alpha) <= kF32Max))
    return Invalid("alpha is %g; it must be finite as an f32", fields.alpha);
  adapter.scale = static_cast<float>(fields.alpha / std::max<int64_t>(adapter.a.shape[0], 1));
  return OkStatus();
}

}  // namespace
}  // namespace kvs

kvs_error* kvs_gemv(kvs_context* context, const kvs_tensor* a, const kvs_tensor* x, uint64_t flags,
                    const kvs_tensor* y, void* stream) {
  return kvs::Guard([&]() -> kvs::Status {
    KVS_TRY(kvs::NotNull(context, "context"));
    KVS_TRY(kvs::CheckFlags("flags", flags, KVS_GEMV_ACCUMULATE));
    const kvs::Device device = context->backend->device();
    kvs::GemvArgs args;
    KVS_ASSIGN(args.a, kvs::ViewOf(a, "a", device));
    KVS_ASSIGN(args.x, kvs::ViewOf(x, "x", device));
    KVS_ASSIGN(args.y, kvs::ViewOf(y, "y", device));
    args.accumulate = (flags & KVS_GEMV_ACCUMULATE) != 0;
    return kvs::Gemv(*context->backend, args, stream);
  });
}

kvs_error* kvs_lora(kvs_context* context, const kvs_adapter* const* adapters, int64_t count,
                    const kvs_tensor* ids, const kvs_tensor* x, const kvs_tensor* y, void* stream) {
  return kvs::Guard([&]() -> kvs::Status {
    KVS_TRY(kvs::NotNull(context, "context"));
    KVS_TRY(kvs::CheckRange("count", count, 0, kvs::kMaxAdapters));
    if (count > 0) KVS_TRY(kvs::NotNull(adapters, "adapters"));
    const kvs::Device device = context->backend->device();
    absl::InlinedVector<kvs::LowRankAdapter, 4> slots(count);
    for (int64_t index = 0; index < count; ++index)
      KVS_TRY(kvs::AboutAdapter(index, kvs::ReadAdapter(adapters[index], device, slots[index])));
    kvs::LoraArgs args;
    args.adapters = slots;
    KVS_ASSIGN(args.ids, kvs::ViewOf(ids, "ids", device));
    KVS_ASSIGN(args.x, kvs::ViewOf(x, "x", device));
    KVS_ASSIGN(args.y, kvs::ViewOf(y, "y", device));
    return kvs::Lora(*context->backend, args, stream);
  });
}
