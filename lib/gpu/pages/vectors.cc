#include "gpu/pages/pages.h"

#include <algorithm>

#include "gpu/pages/gpu_codec.h"
#include "gpu/pages/vectors_params.h"

namespace kvs::gpu {
namespace {

Status LaunchOnVectors(Queue& queue, VectorAction action, VectorParams params) {
  const CodecView& codec = params.codec;
  params.plan = {codec.dim, action == VectorAction::kEncode ? EncoderSpareFloats(codec)
                                                            : RotationSpareFloats(codec)};
  params.faults = queue.faults();
  const auto variant = static_cast<uint32_t>(action);
  const int64_t batches = CeilDiv(params.from.shape[0], params.plan.teams());
  const int64_t processors = queue.gpu().info().processors;
  if (batches == 0 || queue.gpu().CanLaunch<VectorParams>(variant, params.plan.bytes()))
    return queue.Launch(params, {std::min(batches, 64 * processors)}, variant, params.plan.bytes());
  const int64_t blocks = std::min(batches, processors);
  KVS_ASSIGN(params.rooms, queue.Scratch<float>(blocks * params.plan.teams() * params.plan.floats));
  return queue.Launch(params, {blocks}, variant);
}

}  // namespace

Status Encode(Queue& queue, const DeviceCodec& codec, EncodeRule rule, const Tensor& vectors,
              const Tensor& records) {
  return LaunchOnVectors(queue, VectorAction::kEncode,
                         {.codec = CodecViewOf(&codec),
                          .from = vectors,
                          .to = records,
                          .rule = rule,
                          .limit = RowOf(codec.codec().format.encoding).largest});
}

Status Decode(Queue& queue, const DeviceCodec& codec, const Tensor& records,
              const Tensor& vectors) {
  return LaunchOnVectors(queue, VectorAction::kDecode, {CodecViewOf(&codec), records, vectors});
}

Status Rotate(Queue& queue, const DeviceCodec& codec, bool inverse, const Tensor& vectors,
              const Tensor& rotated) {
  return LaunchOnVectors(
      queue, VectorAction::kRotate,
      {.codec = CodecViewOf(&codec), .from = vectors, .to = rotated, .inverse = inverse});
}

}  // namespace kvs::gpu
