// kvsift's C ABI in C++: errors as exceptions, owned handles, and tensors over plain memory.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <utility>

#include "kvsift/kvsift.h"

namespace kvs_ggml {

// Exceptions end at Log::Guard, which every call from ggml goes through.
struct Failure : std::runtime_error {
  explicit Failure(const std::string& message, int32_t kvs_code = KVS_INVALID_ARGUMENT)
      : std::runtime_error(message), code(kvs_code) {}

  int32_t code;
};

// Memory that kvsift or ggml could not get is handled as the plug-in's own is.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(std::string message) : message_(std::move(message)) {}
  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

[[noreturn]] inline void Throw(const std::string& message, int32_t code) {
  if (code == KVS_RESOURCE_EXHAUSTED) throw OutOfMemory(message);
  throw Failure(message, code);
}

template <class Handle, void (*kDestroy)(Handle*)>
using Owned = std::unique_ptr<Handle, std::integral_constant<decltype(kDestroy), kDestroy>>;
using OwnedContext = Owned<kvs_context, kvs_context_destroy>;
using OwnedFormat = Owned<kvs_page_format, kvs_page_format_destroy>;

inline void Check(kvs_error* result) {
  const Owned<kvs_error, kvs_error_destroy> error(result);
  if (error) Throw(kvs_error_message(result), kvs_error_code(result));
}

// One of the ABI's structs, with every option at its default.
template <class Struct>
Struct Sized() {
  Struct made{};
  made.struct_size = sizeof(Struct);
  return made;
}

inline constexpr kvs_dtype kF16{KVS_TYPE_FLOAT, 16, 1};
inline constexpr kvs_dtype kF32{KVS_TYPE_FLOAT, 32, 1};
inline constexpr kvs_dtype kI32{KVS_TYPE_INT, 32, 1};
inline constexpr kvs_dtype kI64{KVS_TYPE_INT, 64, 1};
inline constexpr kvs_dtype kU8{KVS_TYPE_UINT, 8, 1};
inline constexpr kvs_dtype kBool{KVS_TYPE_BOOL, 8, 1};

class View {
 public:
  using Sizes = std::initializer_list<int64_t>;

  // Strides count elements. Without them, the tensor is contiguous.
  View(const void* data, kvs_dtype type, Sizes shape, Sizes strides = {}) {
    std::ranges::copy(shape, shape_.begin());
    std::ranges::copy(strides, strides_.begin());
    tensor_.data = const_cast<void*>(data);
    tensor_.device = {KVS_DEVICE_CPU, 0};
    tensor_.ndim = static_cast<int32_t>(shape.size());
    tensor_.dtype = type;
    tensor_.shape = shape_.data();
    tensor_.strides = std::empty(strides) ? nullptr : strides_.data();
  }
  View(const View&) = delete;

  // Null for a view of no memory, as the ABI takes an absent tensor.
  const kvs_tensor* get() const { return tensor_.data != nullptr ? &tensor_ : nullptr; }

 private:
  std::array<int64_t, 4> shape_{};
  std::array<int64_t, 4> strides_{};
  kvs_tensor tensor_{};
};

}  // namespace kvs_ggml
