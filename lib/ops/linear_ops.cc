#include "ops/linear_ops.h"

#include "core/tensor_axes.h"

namespace kvs {
namespace {

Status CheckVectors(const Tensor& x, const Tensor& y, int64_t inputs, int64_t outputs) {
  if (x.rank == 1) {
    KVS_TRY(CheckFloats(x, {inputs}, "[inputs]"));
    return CheckFloats(y, {outputs}, "[outputs]");
  }
  KVS_TRY(CheckFloats(x, {kAnySize, inputs}, "[rows, inputs]"));
  return CheckFloats(y, {x.shape[0], outputs}, "[rows, outputs]");
}

// Like CheckFloats, but the matrix may be transposed.
Status CheckMatrix(const Tensor& matrix, std::initializer_list<int64_t> shape, const char* axes) {
  const bool transposed = matrix.rank == 2 && matrix.strides[0] == SizeOf(matrix.type);
  return CheckFloats(transposed ? AnyStrides(matrix) : matrix, shape, axes);
}

Tensor WithRowAxis(Tensor vectors) {
  if (vectors.rank == 2) return vectors;
  vectors.rank = 2;
  vectors.shape = {1, vectors.shape[0]};
  vectors.strides = {0, vectors.strides[0]};
  return vectors;
}

Status CheckAdapter(const LowRankAdapter& adapter, const Tensor& x, const Tensor& y) {
  KVS_TRY(CheckMatrix(adapter.a, {kAnySize, x.width()}, "[rank, inputs]"));
  const int64_t rank = adapter.a.shape[0];
  KVS_TRY(CheckRange("the rank of a", rank, 1, kMaxAdapterRank));
  KVS_TRY(CheckMatrix(adapter.b, {y.width(), rank}, "[outputs, rank]"));
  return CheckOutputs({&y}, {&adapter.a, &adapter.b});
}

}  // namespace

Status AboutAdapter(int64_t index, const Status& status) {
  if (status.ok()) return status;
  return {status.code(), Formatted("adapters[%d]: %s", index, status.message())};
}

Status Gemv(Backend& backend, GemvArgs args, Stream stream) {
  KVS_TRY(CheckMatrix(args.a, {kAnySize, kAnySize}, "[outputs, inputs]"));
  KVS_TRY(CheckVectors(args.x, args.y, args.a.width(), args.a.shape[0]));
  KVS_TRY(CheckOutputs({&args.y}, {&args.a, &args.x}));
  args.x = WithRowAxis(args.x);
  args.y = WithRowAxis(args.y);
  return backend.Gemv(args, stream);
}

Status Lora(Backend& backend, LoraArgs args, Stream stream) {
  KVS_TRY(CheckVectors(args.x, args.y, kAnySize, kAnySize));
  KVS_TRY(CheckOutputs({&args.y}, {&args.x, &args.ids}));
  for (int64_t index = 0; index < std::ssize(args.adapters); ++index) {
    const LowRankAdapter& adapter = args.adapters[index];
    if (adapter.a.given()) KVS_TRY(AboutAdapter(index, CheckAdapter(adapter, args.x, args.y)));
  }
  args.x = WithRowAxis(args.x);
  args.y = WithRowAxis(args.y);
  if (args.ids.given()) {
    KVS_TRY(CheckIndices(args.ids, {args.x.shape[0]}, "[rows]"));
  } else if (args.adapters.size() != 1) {
    return Invalid("ids is null, but count is %d; without ids it must be 1", args.adapters.size());
  } else if (!args.adapters[0].a.given()) {
    return Invalid("adapters[0] is null; without ids, every row names it");
  }
  return backend.Lora(args, stream);
}

}  // namespace kvs
