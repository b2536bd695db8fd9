// The divisors that level the keys of one layer's sealed pages; see codec/levelling.h.
#pragma once

#include <memory>

#include "backend/backend.h"

namespace kvs {

// [heads, key_dim] floats on the device, written once and then shared with the pages that they
// belong to. Having none stands for 1s.
class Divisors {
 public:
  Divisors() = default;
  // Their contents are for a fit or a file to write.
  static StatusOr<Divisors> Allocate(Backend& backend, const LayerStorage& layer);

  bool given() const { return buffer_ != nullptr; }
  float* data() const { return given() ? reinterpret_cast<float*>(buffer_->data()) : nullptr; }

  // These two may wait for the device.
  Status CopyToHost(int64_t first, std::span<float> to) const;
  // Whether sealed pages of `layer` mean the same under both. False if the device cannot tell.
  bool Equals(const Divisors& other, const LayerStorage& layer) const noexcept;

 private:
  std::shared_ptr<DeviceBuffer> buffer_;
};

}  // namespace kvs
