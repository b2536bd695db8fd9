#include "support/device_under_test.h"

#include <cstdlib>

#include "kvsift/plan.h"
#include "support/context.h"
#include "support/errors.h"

namespace kvsift::test {
namespace {

int cpu_scopes = 0;

// It is never freed, since the vendor's runtime may end before static objects do.
kvs_context* ContextForTensors() {
  static kvs_context* const context = MakeContext().release();
  return context;
}

}  // namespace

const char* GpuUnderTest() {
  static const char* const name = std::getenv("KVSIFT_TEST_DEVICE");  // NOLINT(concurrency-*)
  return cpu_scopes > 0 || name == nullptr || *name == '\0' ? nullptr : name;
}

UseCpu::UseCpu() { ++cpu_scopes; }
UseCpu::~UseCpu() { --cpu_scopes; }

GpuMemory::GpuMemory(int64_t bytes) : context_(ContextForTensors()) {
  kvs_buffer* buffer = nullptr;
  Must(kvs_buffer_create(context_, bytes, &buffer));
  buffer_.reset(buffer);
  auto info = Sized<kvs_device_info>();
  Must(kvs_context_get_device_info(context_, &info));
  device_ = {static_cast<int32_t>(info.type), static_cast<int32_t>(info.id)};
}

void GpuMemory::Upload(std::span<const uint8_t> bytes) const {
  Must(kvs_copy_to_device(context_, bytes.data(), std::ssize(bytes), data(), nullptr));
  Must(kvs_context_check(context_, nullptr));
}

void GpuMemory::Download(std::span<uint8_t> bytes) const {
  Must(kvs_copy_to_host(context_, data(), std::ssize(bytes), bytes.data(), nullptr));
}

}  // namespace kvsift::test
