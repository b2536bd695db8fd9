#include "buffer.h"

#include <cstring>

#include "attention_node.h"

namespace kvs_ggml {
namespace {

struct Buffer {
  static Buffer& Of(ggml_backend_buffer_t buffer) { return *static_cast<Buffer*>(buffer->context); }

  Device& device;
  Mapping memory;
  std::unique_ptr<Cache> cache;  // Null until the buffer is given an f16 cache tensor.
};

uint8_t* BytesOf(const ggml_tensor* tensor) { return static_cast<uint8_t*>(tensor->data); }

ggml_status InitTensor(ggml_backend_buffer_t handle, ggml_tensor* tensor) {
  const int layer = tensor->view_src == nullptr ? Cache::LayerOf(*tensor) : -1;
  if (layer < 0) return GGML_STATUS_SUCCESS;
  Buffer& buffer = Buffer::Of(handle);
  Device& device = buffer.device;
  return device.log().Guard([&] {
    if (std::string_view(tensor->name).starts_with("cache_k_")) {
      device.settings().CheckKeyWidth(layer, tensor->ne[0]);
      device.AddCachedLayer(layer);
    }
    if (tensor->type != GGML_TYPE_F16) {
      return device.NoticeStock(std::string("idle: the KV cache's type is ") +
                                ggml_type_name(tensor->type) +
                                "; leave it f16, and choose kvsift's formats instead");
    }
    if (!buffer.cache) buffer.cache = std::make_unique<Cache>(device, buffer.memory);
    handle->buft = device.paged_type();
  });
}

// These cannot return a failure. Cells that could not be read are NaN, and attention to any that
// could not be written fails.
void GetTensor(ggml_backend_buffer_t handle, const ggml_tensor* tensor, void* data, size_t first,
               size_t size) {
  const Buffer& buffer = Buffer::Of(handle);
  const ggml_status status = buffer.device.log().Guard([&] {
    if (buffer.cache && buffer.cache->Read(*tensor, first, {static_cast<uint8_t*>(data), size}))
      return;
    std::memcpy(data, BytesOf(tensor) + first, size);
  });
  if (status != GGML_STATUS_SUCCESS) std::memset(data, 0xFF, size);
}

void SetTensor(ggml_backend_buffer_t handle, ggml_tensor* tensor, const void* data, size_t first,
               size_t size) {
  const Buffer& buffer = Buffer::Of(handle);
  buffer.device.log().Guard([&] {
    const std::span bytes(static_cast<const uint8_t*>(data), size);
    if (buffer.cache && buffer.cache->Write(*tensor, first, bytes)) return;
    std::memcpy(BytesOf(tensor) + first, data, size);
  });
}

void FillTensor(ggml_backend_buffer_t handle, ggml_tensor* tensor, uint8_t value, size_t first,
                size_t size) {
  const Buffer& buffer = Buffer::Of(handle);
  if (!buffer.cache) {
    std::memset(BytesOf(tensor) + first, value, size);
    return;
  }
  buffer.device.log().Guard([&] {
    const std::vector<uint8_t> piece(std::min(size, kSlots * RootOf(tensor)->nb[1]), value);
    for (size_t done = 0; done < size; done += piece.size())
      SetTensor(handle, tensor, piece.data(), first + done, std::min(piece.size(), size - done));
  });
}

// After a failure too, since ggml would try again with a whole stream in 16 bits.
bool CopyTensor(ggml_backend_buffer_t handle, const ggml_tensor* from, ggml_tensor* to) {
  const Buffer& buffer = Buffer::Of(handle);
  bool done = true;
  buffer.device.log().Guard([&] { done = buffer.cache && buffer.cache->Copy(*from, *to); });
  return done;
}

void Clear(ggml_backend_buffer_t handle, uint8_t value) {
  Buffer& buffer = Buffer::Of(handle);
  if (buffer.cache) buffer.cache->Clear();
  if (value != 0) {
    buffer.device.log().Guard([&] {
      buffer.memory.Commit();
      std::memset(buffer.memory.data(), value, buffer.memory.size());
    });
  } else if (!buffer.cache) {
    buffer.memory.Zero();
  }
}

ggml_backend_buffer_i BufferFunctions() {
  ggml_backend_buffer_i functions{};
  functions.free_buffer = [](ggml_backend_buffer_t handle) { delete &Buffer::Of(handle); };
  functions.get_base = [](ggml_backend_buffer_t handle) -> void* {
    return Buffer::Of(handle).memory.data();
  };
  functions.init_tensor = InitTensor;
  functions.memset_tensor = FillTensor;
  functions.set_tensor = SetTensor;
  functions.get_tensor = GetTensor;
  functions.cpy_tensor = CopyTensor;
  functions.clear = Clear;
  return functions;
}

}  // namespace

ggml_backend_buffer_t NewBuffer(Device& device, size_t bytes) {
  ggml_backend_buffer_t handle = nullptr;
  device.log().Guard([&] {
    std::unique_ptr<Buffer> buffer(new Buffer{device, {}, nullptr});
    buffer->memory.Grow(bytes);
    handle = ggml_backend_buffer_init(device.host_type(), BufferFunctions(), nullptr, bytes);
    handle->context = buffer.release();
  });
  return handle;
}

Cache* CacheOf(Device& device, const ggml_tensor* tensor) {
  ggml_backend_buffer_t handle = tensor != nullptr ? RootOf(tensor)->buffer : nullptr;
  if (handle == nullptr || handle->buft != device.paged_type() || handle->context == nullptr)
    return nullptr;
  return Buffer::Of(handle).cache.get();
}

}  // namespace kvs_ggml
