#include "ops/index_ops.h"

#include "arguments.h"
#include "barrier.h"

kvs_error* kvs_top_k(kvs_context* context, const kvs_tensor* scores, const kvs_tensor* lengths,
                     const kvs_tensor* indices, const kvs_tensor* values, void* stream) {
  return kvs::Guard([&]() -> kvs::Status {
    KVS_TRY(kvs::NotNull(context, "context"));
    const kvs::Device device = context->backend->device();
    kvs::TopKArgs args;
    KVS_ASSIGN(args.scores, kvs::ViewOf(scores, "scores", device));
    KVS_ASSIGN(args.lengths, kvs::ViewOf(lengths, "lengths", device));
    KVS_ASSIGN(args.indices, kvs::ViewOf(indices, "indices", device));
    KVS_ASSIGN(args.values, kvs::ViewOf(values, "values", device));
    return kvs::TopK(*context->backend, args, stream);
  });
}
