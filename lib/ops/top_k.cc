#include "ops/index_ops.h"

#include "cache/layer.h"

namespace kvs {

Status TopK(Backend& backend, const TopKArgs& args, Stream stream) {
  KVS_TRY(CheckFloats(args.scores, {kAnySize, kAnySize}, "[rows, columns]"));
  const int64_t rows = args.scores.shape[0];
  KVS_TRY(CheckRange("the number of columns in scores", args.scores.width(), 0, kMaxTokens));
  if (args.lengths.given()) KVS_TRY(CheckIndices(args.lengths, {rows}, "[rows]"));
  KVS_TRY(CheckIndices(args.indices, {rows, kAnySize}, "[rows, k]"));
  if (args.values.given())
    KVS_TRY(CheckTyped(args.values, Type::kF32, {rows, args.indices.width()}, "[rows, k]"));
  KVS_TRY(CheckOutputs({&args.indices, &args.values}, {&args.scores, &args.lengths}));
  KVS_TRY(backend.CheckLengths(args.lengths, args.scores.width(), stream));
  return backend.TopK(args, stream);
}

}  // namespace kvs
