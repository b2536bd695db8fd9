// A codec on a device, with its arguments checked. The public header gives the contracts.
#pragma once

#include <memory>

#include "backend/backend.h"

namespace kvs {

struct BoundCodec {
  const Codec& codec() const { return prepared->codec(); }

  Status Encode(const Tensor& vectors, const Tensor& records, Stream stream) const;
  Status Decode(const Tensor& records, const Tensor& vectors, Stream stream) const;
  Status Rotate(const Tensor& vectors, bool inverse, const Tensor& rotated, Stream stream) const;

  std::shared_ptr<Backend> backend;
  std::unique_ptr<DeviceCodec> prepared;
  EncodeRule rule;
};

}  // namespace kvs
