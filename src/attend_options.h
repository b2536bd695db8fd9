// Reads the arguments that the attention calls share.
#pragma once

#include "backend/attention_args.h"
#include "backend/thread_limit.h"
#include "handles.h"

namespace kvs {

// The caller holds a ThreadLimit of their `threads` for the rest of its call.
StatusOr<kvs_attend_options> ReadAttendOptions(const kvs_attend_options* options);
Status SetKernelOptions(uint64_t flags, int64_t splits, int64_t precision, KernelOptions& options);
// Fills in what every attention call has: its queries, output and options.
Status ViewAttention(const kvs_tensor* queries, const kvs_tensor* output,
                     const kvs_attend_options& given, Device device, AttentionArgs& args);
// Fills `sparse`, which must outlast the call, and points `args` at it.
Status ViewSparse(const kvs_sparse_options* options, int64_t layer, Device device,
                  SparseArgs& sparse, AttentionArgs& args);
Status ViewLists(const kvs_tensor* positions, const kvs_tensor* bias, Device device,
                 AttentionArgs& args);

}  // namespace kvs
