// Encoding, decoding and rotating the vectors of a tensor. See Backend for the contracts. Each
// checks its input on the way: a bad value, or the whole of a bad record, is reported and taken as
// 0.
#pragma once

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

Status Encode(Queue& queue, const DeviceCodec& codec, EncodeRule rule, const Tensor& vectors,
              const Tensor& records);
Status Decode(Queue& queue, const DeviceCodec& codec, const Tensor& records, const Tensor& vectors);
Status Rotate(Queue& queue, const DeviceCodec& codec, bool inverse, const Tensor& vectors,
              const Tensor& rotated);

}  // namespace kvs::gpu
