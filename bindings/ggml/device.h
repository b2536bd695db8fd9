// The device that llama.cpp sees. It calls itself a GPU, so llama.cpp assigns it the layers and
// their caches. It refuses every weight, so those stay on the CPU backend.
#pragma once

#include <mutex>
#include <set>
#include <string_view>

#include "ggml-backend-impl.h"
#include "settings.h"

namespace kvs_ggml {

inline constexpr const char* kDeviceName = "KVSIFT";

// Where messages go.
struct Log {
  void Write(int32_t code, const char* line) const noexcept;

  // Runs `work`. Nothing is thrown into ggml: a failure is logged, and becomes a status.
  template <class Work>
  ggml_status Guard(const Work& work) const noexcept {
    try {
      work();
      return GGML_STATUS_SUCCESS;
    } catch (const OutOfMemory& failure) {
      Write(KVS_RESOURCE_EXHAUSTED, failure.what());
      return GGML_STATUS_ALLOC_FAILED;
    } catch (const std::bad_alloc&) {
      Write(KVS_RESOURCE_EXHAUSTED, "out of memory for the KV cache");
      return GGML_STATUS_ALLOC_FAILED;
    } catch (const Failure& failure) {
      Write(failure.code, failure.what());
      return GGML_STATUS_FAILED;
    } catch (const std::exception& failure) {
      Write(KVS_INTERNAL, failure.what());
      return GGML_STATUS_FAILED;
    }
  }

  kvsift_ggml_log_fn function;
  void* data;
};

// What some layers hold and have done.
struct Usage {
  int64_t layers = 0;
  int64_t attentions = 0;
  int64_t pages_sealed = 0;
  int64_t bytes = 0;
  int64_t f16_bytes = 0;
};

// Any threads may use it at once.
class Device {
 public:
  explicit Device(const kvsift_ggml_options& options);
  Device(const Device&) = delete;

  static Device& Of(ggml_backend_dev_t device) { return *static_cast<Device*>(device->context); }

  ggml_backend_dev_t handle() { return &device_; }
  ggml_backend_reg_t registry() { return &registry_; }
  // Buffers are plain host memory, which the CPU backend shares, until one is given an f16 cache
  // tensor. It then takes the paged type, so that every access comes here.
  ggml_backend_buffer_type_t host_type() { return &host_type_; }
  ggml_backend_buffer_type_t paged_type() { return &paged_type_; }
  const Settings& settings() const { return settings_; }
  const Log& log() const { return log_; }

  // Logs a line the first time that it is given.
  void Notice(const std::string& line);
  // As Notice, for a reason why a layer is not compressed.
  void NoticeStock(const std::string& line);
  // Says that kvsift is idle, unless it has taken a layer or said why not.
  void NoticeIfIdle();

  void AddCachedLayer(int layer);
  void CheckProfileLayers() const;

  void Account(const Usage& before, const Usage& after) noexcept;
  Usage usage() const;
  // The most layers and f16 bytes that it has held, with the bytes that it then used.
  Usage peak() const;

 private:
  Log log_;
  Settings settings_;
  ggml_backend_reg registry_{};
  ggml_backend_device device_{};
  ggml_backend_buffer_type host_type_{};
  ggml_backend_buffer_type paged_type_{};

  mutable std::mutex mutex_;
  std::set<std::string> notices_;
  bool explained_ = false;
  std::vector<bool> cached_layers_;
  Usage usage_;
  Usage peak_;
};

}  // namespace kvs_ggml
