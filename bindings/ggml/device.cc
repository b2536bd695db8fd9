#include "device.h"

#include <cstdio>

#include "backend.h"
#include "buffer.h"

namespace kvs_ggml {
namespace {

constexpr size_t kTensorAlignment = 64;

const char* NameOf(auto*) { return kDeviceName; }

void GetMemory(ggml_backend_dev_t, size_t* free, size_t* total) {
  int64_t bytes = 0;
  kvs_error_destroy(kvs_host_memory(&bytes));
  *free = *total = static_cast<size_t>(bytes);
}

void GetProperties(ggml_backend_dev_t device, ggml_backend_dev_props* properties) {
  *properties = {};
  properties->name = kDeviceName;
  properties->description = device->iface.get_description(device);
  properties->type = device->iface.get_type(device);
  GetMemory(device, &properties->memory_free, &properties->memory_total);
  properties->caps.host_buffer = true;
  // Where this is asked, llama.cpp maps a model's file only if every device allows it.
  [](auto& caps) {
    if constexpr (requires { caps.mmap_support; }) caps.mmap_support = true;
  }(properties->caps);
}

ggml_backend_device_i DeviceFunctions() {
  ggml_backend_device_i functions{};
  functions.get_name = NameOf;
  functions.get_description = [](ggml_backend_dev_t) { return "kvsift's compressed KV cache"; };
  functions.get_memory = GetMemory;
  functions.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
  functions.get_props = GetProperties;
  functions.init_backend = [](ggml_backend_dev_t device, const char*) {
    return NewBackend(Device::Of(device));
  };
  // llama.cpp's CPU backend computes in the first device's host type. When two backends share a
  // type, the scheduler offers the first every node. Otherwise it would leave on the CPU the
  // attention of a layer that reads another's cache.
  functions.get_buffer_type = functions.get_host_buffer_type = [](ggml_backend_dev_t device) {
    return Device::Of(device).host_type();
  };
  functions.supports_op = [](ggml_backend_dev_t device, const ggml_tensor* node) {
    return Claims(Device::Of(device), *node);
  };
  functions.supports_buft = [](ggml_backend_dev_t device, ggml_backend_buffer_type_t type) {
    return type == Device::Of(device).paged_type() || ggml_backend_buft_is_host(type);
  };
  return functions;
}

ggml_backend_buffer_type_i BufferTypeFunctions() {
  ggml_backend_buffer_type_i functions{};
  functions.get_name = NameOf;
  functions.alloc_buffer = [](ggml_backend_buffer_type_t type, size_t bytes) {
    return NewBuffer(Device::Of(type->device), bytes);
  };
  functions.get_alignment = [](ggml_backend_buffer_type_t) { return kTensorAlignment; };
  functions.is_host = [](ggml_backend_buffer_type_t type) {
    return type == Device::Of(type->device).host_type();
  };
  return functions;
}

ggml_backend_reg_i RegistryFunctions() {
  ggml_backend_reg_i functions{};
  functions.get_name = NameOf;
  functions.get_device_count = [](ggml_backend_reg_t) -> size_t { return 1; };
  functions.get_device = [](ggml_backend_reg_t registry, size_t) {
    return static_cast<Device*>(registry->context)->handle();
  };
  functions.get_proc_address = [](ggml_backend_reg_t, const char* name) {
    const bool known = std::string_view(name) == "ggml_backend_set_n_threads";
    return known ? reinterpret_cast<void*>(BeginGraph) : nullptr;
  };
  return functions;
}

}  // namespace

// The tools' own log is often switched off, so the default is not ggml's.
void Log::Write(int32_t code, const char* line) const noexcept {
  if (function != nullptr) return function(data, code, line);
  std::fprintf(stderr, "kvsift: %s%s\n", code != KVS_OK ? "error: " : "", line);
}

Device::Device(const kvsift_ggml_options& options)
    : log_{options.log, options.log_data}, settings_(options) {
  registry_ = {GGML_BACKEND_API_VERSION, RegistryFunctions(), this};
  device_ = {DeviceFunctions(), &registry_, this};
  host_type_ = paged_type_ = {BufferTypeFunctions(), &device_, nullptr};
}

void Device::Notice(const std::string& line) {
  if (const std::scoped_lock lock(mutex_); !notices_.insert(line).second) return;
  log_.Write(KVS_OK, line.c_str());
}

void Device::NoticeStock(const std::string& line) {
  if (const std::scoped_lock lock(mutex_); !explained_) explained_ = true;
  Notice(line);
}

void Device::NoticeIfIdle() {
  if (const std::scoped_lock lock(mutex_); explained_ || peak_.layers > 0) return;
  NoticeStock(
      "idle: llama.cpp gave it no KV cache to attend to. The model has none, or no layers are "
      "offloaded, or KV offloading is off");
}

void Device::AddCachedLayer(int layer) {
  const std::scoped_lock lock(mutex_);
  if (layer >= std::ssize(cached_layers_)) cached_layers_.resize(layer + 1);
  cached_layers_[layer] = true;
}

void Device::CheckProfileLayers() const {
  const std::scoped_lock lock(mutex_);
  settings_.CheckLayers(cached_layers_);
}

void Device::Account(const Usage& before, const Usage& after) noexcept {
  const std::scoped_lock lock(mutex_);
  for (int64_t Usage::*field :
       {&Usage::layers, &Usage::attentions, &Usage::pages_sealed, &Usage::bytes, &Usage::f16_bytes})
    usage_.*field += after.*field - before.*field;
  peak_.layers = std::max(peak_.layers, usage_.layers);
  if (usage_.f16_bytes < peak_.f16_bytes) return;
  peak_.f16_bytes = usage_.f16_bytes;
  peak_.bytes = usage_.bytes;
}

Usage Device::usage() const {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

Usage Device::peak() const {
  const std::scoped_lock lock(mutex_);
  return peak_;
}

}  // namespace kvs_ggml
