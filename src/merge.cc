#include "ops/attention/attend.h"

#include "arguments.h"
#include "barrier.h"

kvs_error* kvs_merge_states(kvs_context* context, const kvs_tensor* outputs, const kvs_tensor* lses,
                            const kvs_tensor* output, const kvs_tensor* lse, void* stream) {
  return kvs::Guard([&]() -> kvs::Status {
    KVS_TRY(kvs::NotNull(context, "context"));
    const kvs::Device device = context->backend->device();
    kvs::MergeArgs args;
    KVS_ASSIGN(args.outputs, kvs::ViewOf(outputs, "outputs", device));
    KVS_ASSIGN(args.lses, kvs::ViewOf(lses, "lses", device));
    KVS_ASSIGN(args.output, kvs::ViewOf(output, "output", device));
    KVS_ASSIGN(args.lse, kvs::ViewOf(lse, "lse", device));
    return kvs::MergeStates(*context->backend, args, stream);
  });
}
