// Buffers, copies and streams, on any device; and the errors of a GPU that is not there.
#include <gtest/gtest.h>

#include <cstdlib>
#include <numeric>
#include <string>
#include <vector>

#include "api/streams.h"
#include "kvsift/kvsift.h"
#include "support/system.h"

namespace kvsift::test {
namespace {

using Devices = ContextTest;
using OwnBuffer = std::unique_ptr<kvs_buffer, Destroyer<kvs_buffer_destroy>>;

OwnBuffer MakeBuffer(kvs_context* context, int64_t bytes) {
  kvs_buffer* buffer = nullptr;
  Must(kvs_buffer_create(context, bytes, &buffer));
  return OwnBuffer(buffer);
}

TEST_F(Devices, CopiesOfEverySizeArriveThoughTheSourceIsReusedAtOnce) {
  const OwnStream stream(context());
  for (const int64_t bytes : {0, 1, 8, 4063, 4064, 4068, 11'000'001}) {
    const OwnBuffer first = MakeBuffer(context(), bytes);
    const OwnBuffer second = MakeBuffer(context(), bytes);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(kvs_buffer_data(first.get())) % 256, 0U);
    std::vector<uint32_t> expected(bytes / 4 + 1);
    std::iota(expected.begin(), expected.end(), 0x01020304U);
    std::vector<uint32_t> host = expected;
    Must(kvs_copy_to_device(context(), host.data(), bytes, kvs_buffer_data(first.get()),
                            stream.get()));
    std::fill_n(reinterpret_cast<uint8_t*>(host.data()), bytes, 0);
    Must(kvs_copy_on_device(context(), kvs_buffer_data(first.get()), bytes,
                            kvs_buffer_data(second.get()), stream.get()));
    Must(kvs_copy_to_host(context(), kvs_buffer_data(second.get()), bytes, host.data(),
                          stream.get()));
    EXPECT_TRUE(host == expected) << bytes;
  }
}

TEST_F(Devices, BadCopiesAndSizesAreRefused) {
  const OwnBuffer buffer = MakeBuffer(context(), 64);
  auto* data = static_cast<uint8_t*>(kvs_buffer_data(buffer.get()));
  uint8_t host[64] = {};
  kvs_buffer* none = nullptr;
  EXPECT_TRUE(Invalid(kvs_buffer_create(context(), -1, &none), {"bytes", "-1"}));
  EXPECT_TRUE(Invalid(kvs_copy_to_device(context(), nullptr, 4, data, nullptr), {"from", "null"}));
  EXPECT_TRUE(Invalid(kvs_copy_to_host(context(), data, -4, host, nullptr), {"bytes"}));
  EXPECT_TRUE(Invalid(kvs_copy_on_device(context(), data, 32, data + 31, nullptr), {"overlaps"}));
  EXPECT_TRUE(Invalid(kvs_context_check(nullptr, nullptr), {"context", "null"}));
  EXPECT_TRUE(Invalid(kvs_graph_launch(nullptr, nullptr), {"graph", "null"}));
  EXPECT_EQ(kvs_buffer_data(nullptr), nullptr);
}

TEST(CpuContexts, HaveNoGraphsAndOnlyTheNullStream) {
  const UseCpu cpu;
  const Context context = MakeContext();
  EXPECT_EQ(OwnStream(context.get()).get(), nullptr);
  EXPECT_TRUE(Fails(kvs_graph_begin(context.get(), nullptr), KVS_UNIMPLEMENTED, {"CPU"}));
  EXPECT_TRUE(
      Fails(kvs_context_get_memory(context.get(), nullptr, nullptr), KVS_UNIMPLEMENTED, {"CPU"}));
}

kvs_error* TryDevice(const char* name, uint64_t disabled_kernels = 0) {
  auto options = Sized<kvs_context_options>();
  options.device = name;
  options.disabled_kernels = disabled_kernels;
  kvs_context* context = nullptr;
  kvs_error* error = kvs_context_create(&options, &context);
  kvs_context_destroy(context);
  return error;
}

TEST(CpuContexts, WorkAfterAGpuWasRefused) {
  const ScopedVariable folder("KVSIFT_BACKEND_PATH", "/no/such/folder");
  EXPECT_TRUE(Fails(TryDevice("cuda"), KVS_UNIMPLEMENTED,
                    {"/no/such/folder/", "kvsift_cuda" KVSIFT_LIBRARY_SUFFIX}));
  EXPECT_TRUE(Fails(TryDevice("hip:3"), KVS_UNIMPLEMENTED,
                    {"kvsift_hip" KVSIFT_LIBRARY_SUFFIX, "KVSIFT_BACKEND_PATH"}));
  for (const char* name :
       {"cuda:", "cuda:-1", "cuda: 1", "cuda:1x", "cuda:99999999999", "CUDA", ""})
    EXPECT_TRUE(Fails(TryDevice(name), KVS_UNIMPLEMENTED, {"must be", "cuda:1"})) << name;
  EXPECT_TRUE(Invalid(TryDevice("cpu", 1 << 20), {"disabled_kernels"}));
  EXPECT_TRUE(Succeeds(TryDevice("cpu")));
}

}  // namespace
}  // namespace kvsift::test
