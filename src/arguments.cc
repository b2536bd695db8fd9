#include "arguments.h"

#include <cstdlib>

#include "barrier.h"
#include "core/blame.h"
#include "ops/batch.h"

namespace kvs {
namespace {

// No machine addresses more, and sums of a few such sizes cannot overflow.
constexpr int64_t kMaxTensorBytes = int64_t{1} << 56;

StatusOr<Type> TypeOf(const kvs_dtype& dtype, const char* name) {
  struct Known {
    int code;
    Type type;
  };
  constexpr Known kKnown[] = {
      {KVS_TYPE_FLOAT, Type::kF32},   {KVS_TYPE_FLOAT, Type::kF16},
      {KVS_TYPE_BFLOAT, Type::kBf16}, {KVS_TYPE_FLOAT8_E4M3FN, Type::kFp8},
      {KVS_TYPE_UINT, Type::kU8},     {KVS_TYPE_BOOL, Type::kBool},
      {KVS_TYPE_INT, Type::kI32},     {KVS_TYPE_INT, Type::kI64},
  };
  for (const Known& known : kKnown) {
    if (dtype.code == known.code && dtype.bits == 8 * SizeOf(known.type) && dtype.lanes == 1)
      return known.type;
  }
  return Invalid(
      "%s has an unsupported type (dtype code %d, %d bits, %d lanes); floats are f32, f16 or bf16",
      name, dtype.code, dtype.bits, dtype.lanes);
}

bool IsOn(const kvs_device& memory, Device device) {
  if (memory.type == device.type) return memory.id == device.id;
  return device.type == KVS_DEVICE_CPU &&
         (memory.type == KVS_DEVICE_CUDA_HOST || memory.type == KVS_DEVICE_HIP_HOST);
}

Status FillAxes(const kvs_tensor& tensor, Tensor& view) {
  const int64_t size = SizeOf(view.type);
  int64_t compact = size;
  int64_t reach = 0;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    const int64_t count = tensor.shape[axis];
    if (count < 0)
      return Invalid("%s has shape[%d] = %d; a size must not be negative", view.name, axis, count);
    view.shape[axis] = count;
    view.strides[axis] = compact;
    if (tensor.strides != nullptr && count > 1) {
      const int64_t stride = tensor.strides[axis];
      if (stride < -kMaxTensorBytes || stride > kMaxTensorBytes) {
        return Invalid("%s has strides[%d] = %d, which is too large: its offsets overflow",
                       view.name, axis, stride);
      }
      view.strides[axis] = stride * size;
    }
    compact = SaturatingMul(compact, std::max<int64_t>(count, 1));
    reach = SaturatingAdd(
        reach, SaturatingMul(std::max<int64_t>(count - 1, 0), std::abs(view.strides[axis])));
  }
  if (compact > kMaxTensorBytes || reach > kMaxTensorBytes ||
      tensor.byte_offset > kMaxTensorBytes) {
    return Invalid("%s is too large: its shape, strides or byte_offset overflow 2^56 bytes",
                   view.name);
  }
  return OkStatus();
}

Status CheckMember(kvs_sequence* const* sequences, int64_t index) {
  if (sequences[index] == nullptr) return Invalid("sequences[%d] is null", index);
  if (&sequences[index]->sequence->cache() != &sequences[0]->sequence->cache())
    return Invalid("sequences[%d] belongs to another cache than sequences[0]", index);
  return sequences[index]->sequence->CheckNotInStep();
}

}  // namespace

StatusOr<Tensor> ViewOf(const kvs_tensor* tensor, const char* name, Device device) {
  Tensor view;
  view.name = name;
  if (tensor == nullptr) return view;
  if (!IsOn(tensor->device, device)) {
    return Invalid("%s is on device (type %d, id %d); the context's is (type %d, id %d)", name,
                   tensor->device.type, tensor->device.id, device.type, device.id);
  }
  if (tensor->ndim < 1 || tensor->ndim > Tensor::kMaxRank) {
    return Invalid("%s has ndim %d; a shape has 1 to %d axes", name, tensor->ndim,
                   Tensor::kMaxRank);
  }
  if (tensor->shape == nullptr) return Invalid("%s has a null shape", name);
  view.rank = tensor->ndim;
  KVS_ASSIGN(view.type, TypeOf(tensor->dtype, name));
  KVS_TRY(FillAxes(*tensor, view));
  if (view.elements() == 0) return view;
  if (tensor->data == nullptr) return Invalid("%s has null data", name);
  view.data = static_cast<uint8_t*>(tensor->data) + tensor->byte_offset;
  if (reinterpret_cast<uintptr_t>(view.data) % SizeOf(view.type) != 0) {
    return Invalid("%s has data that is not aligned to its %d-byte elements", name,
                   SizeOf(view.type));
  }
  if (device.runtime != nullptr && !device.runtime->MayReach(view.data))
    return Invalid("%s says that it is on the GPU, but its data is a host pointer", name);
  return view;
}

StatusOr<Sequences> SequencesOf(kvs_sequence* const* sequences, int64_t count) {
  KVS_TRY(CheckRange("count", count, 0, kMaxBatch));
  if (count > 0) KVS_TRY(NotNull(sequences, "sequences"));
  Sequences batch;
  for (int64_t index = 0; index < count; ++index) {
    KVS_TRY(Blame(index, CheckMember(sequences, index)));
    batch.push_back(sequences[index]->sequence.get());
  }
  return batch;
}

Status CheckNoRows(const kvs_tensor* tensor, const char* name) {
  if (tensor == nullptr || tensor->ndim < 1 || tensor->shape == nullptr || tensor->shape[0] == 0)
    return OkStatus();
  return Invalid("count is 0, but %s has %d rows", name, tensor->shape[0]);
}

}  // namespace kvs
