// Per-channel divisors that scale down one layer's outlier key channels; see codec/levelling.h.
#pragma once

#include <memory>

#include "backend/backend.h"

namespace kvs {

// [heads, key_dim] floats on the device. They are written once, and then shared along with the
// pages that were sealed with them. An empty Divisors means all 1s.
class Divisors {
 public:
  Divisors() = default;
  // Uninitialised: a DivisorFit or a file's load writes them.
  static StatusOr<Divisors> Allocate(Backend& backend, const LayerStorage& layer);

  bool given() const { return buffer_ != nullptr; }
  float* data() const { return given() ? reinterpret_cast<float*>(buffer_->data()) : nullptr; }

  // These two may wait for the device.
  Status CopyToHost(int64_t first, std::span<float> to) const;
  // Whether `layer`'s sealed pages decode alike with both. False if reading the device fails.
  bool Equals(const Divisors& other, const LayerStorage& layer) const noexcept;

 private:
  std::shared_ptr<DeviceBuffer> buffer_;
};

}  // namespace kvs
