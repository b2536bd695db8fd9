// A codec with its tables in device memory, and the views of codecs and layers that kernels take.
#pragma once

#include "gpu/pages/views.h"
#include "gpu/runtime/gpu.h"

namespace kvs::gpu {

class GpuCodec final : public DeviceCodec {
 public:
  static StatusOr<std::unique_ptr<DeviceCodec>> Make(const Gpu& gpu, Codec codec);

  const CodecView& view() const { return view_; }

 private:
  using DeviceCodec::DeviceCodec;

  DeviceMemory tables_;
  CodecView view_;
};

// Null gives a view that is not given.
inline CodecView CodecViewOf(const DeviceCodec* codec) {
  return codec != nullptr ? static_cast<const GpuCodec*>(codec)->view() : CodecView();
}

// Without tables, which is enough to read floats or fp8, and to choose a kernel for any format.
CodecView CodecViewOf(const Format& format, int64_t dim);

LayerView LayerViewOf(const LayerStorage& layer);

}  // namespace kvs::gpu
