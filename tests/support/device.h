// The seam between data made on the host and the device under test.
#ifndef KVSIFT_TESTS_SUPPORT_DEVICE_H_
#define KVSIFT_TESTS_SUPPORT_DEVICE_H_

#include <deque>
#include <utility>

#include "kvsift/context.h"
#include "support/tensor.h"

namespace kvsift::test {

// This one is the CPU, which uses a tensor where it lies. Another device overrides the methods.
class TestDevice {
 public:
  explicit TestDevice(kvs_context* context) : context_(context) {}
  virtual ~TestDevice() = default;

  kvs_context* context() const { return context_; }
  virtual void* stream() { return nullptr; }
  // Copies the tensor's bytes, guards included, and describes the copy.
  virtual kvs_tensor* Place(Tensor& tensor) { return tensor.get(); }
  // Waits for the stream, and copies a placed tensor's bytes back.
  virtual void Fetch(Tensor& /*tensor*/) {}

 private:
  kvs_context* context_;
};

// A tensor and its copy on a device.
class Placed {
 public:
  template <typename... Args>
  explicit Placed(TestDevice& device, Args&&... args)
      : device_(device), host_(std::forward<Args>(args)...), view_(device.Place(host_)) {}

  kvs_tensor* get() const { return view_; }
  Tensor& Fetched() {
    device_.Fetch(host_);
    return host_;
  }

 private:
  TestDevice& device_;
  Tensor host_;
  kvs_tensor* view_;
};

// Keeps a call's inputs alive.
class PlacedInputs {
 public:
  explicit PlacedInputs(TestDevice& device) : device_(device) {}

  template <typename... Args>
  kvs_tensor* Add(Args&&... args) {
    return tensors_.emplace_back(device_, std::forward<Args>(args)...).get();
  }
  kvs_tensor* AddIntegers(const std::vector<int64_t>& list, Type type = Type::kInt32) {
    return Add(Shape{std::ssize(list)}, list, type);
  }

 private:
  TestDevice& device_;
  std::deque<Placed> tensors_;
};

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_DEVICE_H_
