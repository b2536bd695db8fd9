// A GPU for the benchmark, through the C ABI alone. A call that fails throws its message.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "kvsift/kvsift.h"

namespace kvsift::bench {

inline constexpr kvs_dtype kBf16{KVS_TYPE_BFLOAT, 16, 1};
inline constexpr kvs_dtype kF32{KVS_TYPE_FLOAT, 32, 1};
inline constexpr kvs_dtype kI32{KVS_TYPE_INT, 32, 1};
inline constexpr kvs_dtype kU8{KVS_TYPE_UINT, 8, 1};

void Must(kvs_error* error);

template <class T>
T Sized() {
  T value{};
  value.struct_size = sizeof(T);
  return value;
}

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <class T, class Create>
Owned<T> Make(void (*destroy)(T*), Create create) {
  T* made = nullptr;
  Must(create(&made));
  return {made, destroy};
}

// A compact tensor on the device. Copies and slices share its memory.
class Array {
 public:
  Array(std::shared_ptr<kvs_buffer> buffer, kvs_device device, kvs_dtype type,
        std::vector<int64_t> shape);

  const kvs_tensor* get() const;
  char* data() const { return static_cast<char*>(tensor_.data); }
  int64_t size() const;
  int64_t bytes() const { return size() * tensor_.dtype.bits / 8; }
  // Along the first axis.
  Array Rows(int64_t first, int64_t count) const;
  Array Reshaped(std::vector<int64_t> shape) const;

 private:
  std::shared_ptr<kvs_buffer> buffer_;
  std::vector<int64_t> shape_;
  mutable kvs_tensor tensor_{};
};

// Seconds for one call.
struct Timing {
  double median;
  double least;
  double most;
};

class Device {
 public:
  // With `sample_seconds` 0, a timing is of a single launch.
  Device(const char* name, double sample_seconds);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  kvs_context* context() const { return context_; }
  void* stream() const { return stream_; }
  const kvs_device_info& info() const { return info_; }

  Array Empty(kvs_dtype type, std::vector<int64_t> shape) const;
  // Unit Gaussian bf16.
  Array Random(std::vector<int64_t> shape);
  Array Integers(const std::vector<int32_t>& values) const;
  // Of bf16 or f32.
  std::vector<float> Read(const Array& array) const;

  // Captures call(0) to call(count - 1) in one graph, and times its replays.
  Timing Time(int64_t count, const std::function<void(int64_t)>& call) const;

 private:
  void Wait() const { Must(kvs_context_check(context_, stream_)); }

  double sample_seconds_;
  kvs_context* context_ = nullptr;
  void* stream_ = nullptr;
  kvs_device_info info_ = Sized<kvs_device_info>();
  uint32_t seed_ = 0;
};

}  // namespace kvsift::bench
