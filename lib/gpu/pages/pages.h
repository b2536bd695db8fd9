// Writing and reading pages, and coding the vectors of a tensor. See Backend for the contracts.
#pragma once

#include "gpu/runtime/queue.h"

namespace kvs::gpu {

// Takes no scratch memory. A value that the layer cannot hold is reported, and stored as 0.
Status WritePages(Queue& queue, const WriteArgs& args);
Status ReadPages(Queue& queue, const ReadArgs& args);

// A bad value, or the whole of a bad record, is reported and taken as 0.
Status Encode(Queue& queue, const DeviceCodec& codec, EncodeRule rule, const Tensor& vectors,
              const Tensor& records);
Status Decode(Queue& queue, const DeviceCodec& codec, const Tensor& records, const Tensor& vectors);
Status Rotate(Queue& queue, const DeviceCodec& codec, bool inverse, const Tensor& vectors,
              const Tensor& rotated);

}  // namespace kvs::gpu
