#include "ops/attention/attend.h"

#include "core/tensor_axes.h"

namespace kvs {

Status MergeStates(Backend& backend, const MergeArgs& args, Stream stream) {
  KVS_TRY(CheckFloats(args.outputs, {kAnySize, kAnySize, kAnySize, kAnySize},
                      "[parts, rows, heads, dim]"));
  const auto [parts, rows, heads, dim] = args.outputs.shape;
  KVS_TRY(
      CheckTyped(AnyStrides(args.lses), Type::kF32, {parts, rows, heads}, "[parts, rows, heads]"));
  KVS_TRY(CheckFloats(args.output, {rows, heads, dim}, "[rows, heads, dim]"));
  if (args.lse.given())
    KVS_TRY(CheckTyped(AnyStrides(args.lse), Type::kF32, {rows, heads}, "[rows, heads]"));
  KVS_TRY(CheckOutputs({&args.output, &args.lse}, {&args.outputs, &args.lses}));
  KVS_TRY(backend.CheckLogits(args.lses, stream));
  return args.output.elements() + args.lse.elements() == 0 ? OkStatus()
                                                           : backend.MergeStates(args, stream);
}

}  // namespace kvs
