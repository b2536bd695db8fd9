// The device that contexts and tensors are made on: the CPU, unless KVSIFT_TEST_DEVICE names a GPU.
#ifndef KVSIFT_TESTS_SUPPORT_DEVICE_UNDER_TEST_H_
#define KVSIFT_TESTS_SUPPORT_DEVICE_UNDER_TEST_H_

#include <cstdint>
#include <memory>
#include <span>

#include "kvsift/device.h"
#include "kvsift/tensor.h"

namespace kvsift::test {

// Such as "cuda"; null for the CPU.
const char* GpuUnderTest();

// While one exists, the device under test is the CPU.
class UseCpu {
 public:
  UseCpu();
  UseCpu(const UseCpu&) = delete;
  UseCpu& operator=(const UseCpu&) = delete;
  ~UseCpu();
};

// Memory of an exact size on the GPU under test. Copies go through the default stream, and have
// finished when they return.
class GpuMemory {
 public:
  explicit GpuMemory(int64_t bytes);

  void* data() const { return kvs_buffer_data(buffer_.get()); }
  kvs_device device() const { return device_; }
  void Upload(std::span<const uint8_t> bytes) const;
  void Download(std::span<uint8_t> bytes) const;

 private:
  kvs_context* context_;
  std::unique_ptr<kvs_buffer, decltype(&kvs_buffer_destroy)> buffer_{nullptr, kvs_buffer_destroy};
  kvs_device device_{};
};

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_DEVICE_UNDER_TEST_H_
