// What plans choose for devices that are described, and need not be there.
#include <gtest/gtest.h>

#include <string>

#include "support/errors.h"
#include "support/plan.h"

namespace kvsift::test {
namespace {

constexpr kvs_device_info DeviceNamed(int64_t type, const char* architecture, int64_t processors) {
  return {sizeof(kvs_device_info), type, architecture, processors, 0, 0, 0, 0, ""};
}

constexpr kvs_device_info kH100 = DeviceNamed(KVS_DEVICE_CUDA, "sm_90", 132);
constexpr kvs_device_info kL4 = DeviceNamed(KVS_DEVICE_CUDA, "sm_89", 58);
constexpr kvs_device_info kMi300 = DeviceNamed(KVS_DEVICE_HIP, "gfx942", 304);
constexpr kvs_device_info kArmServer = DeviceNamed(KVS_DEVICE_CPU, "neon", 64);

kvs_plan_shape DecodeShape(int64_t batch, int64_t kv_heads, int64_t keys, int64_t dim = 128,
                           const char* format = "f16") {
  auto shape = Sized<kvs_plan_shape>();
  shape.max_batch = batch;
  shape.max_keys = keys;
  shape.q_heads = 4 * kv_heads;
  shape.kv_heads = kv_heads;
  shape.key_dim = dim;
  shape.keys = format;
  return shape;
}

std::string KernelFor(const kvs_device_info& device, const kvs_plan_shape& shape) {
  return Plan(device, shape).Info().kernel;
}

int64_t SplitsFor(const kvs_device_info& device, const kvs_plan_shape& shape) {
  return Plan(device, shape).Info().splits;
}

int32_t SupportFor(const kvs_device_info& device, const char* format, int64_t dim) {
  int32_t support = -1;
  Must(kvs_device_supports(&device, format, dim, &support));
  return support;
}

TEST(PlanRules, ReportsWhatItWasMadeFor) {
  kvs_plan_shape shape = DecodeShape(7, 8, 5000);
  EXPECT_EQ(Plan(kH100, shape).Info().max_queries, 1);
  shape.max_queries = 33;
  const kvs_plan_info info = Plan(kArmServer, shape).Info();
  EXPECT_EQ(info.max_batch, 7);
  EXPECT_EQ(info.max_queries, 33);
  EXPECT_EQ(info.max_keys, 5000);
  EXPECT_EQ(info.parts, 64);
  EXPECT_EQ(Plan(kH100, shape).Info().parts, 0);
}

TEST(PlanRules, KernelFollowsTypeHeadSizeAndDevice) {
  kvs_plan_shape shape = DecodeShape(1, 8, 4096);
  EXPECT_EQ(KernelFor(kH100, shape), "sm_90 warp_decode f16 f16");
  EXPECT_EQ(KernelFor(kL4, shape), "sm_89 warp_decode f16 f16");
  EXPECT_EQ(KernelFor(kMi300, shape), "gfx942 decode-small f16 f16");
  EXPECT_EQ(KernelFor(kArmServer, shape), "neon fused decode f16:f32 f16:f32");
  kvs_device_info cramped = kH100;
  cramped.shared_bytes = 100'000;
  EXPECT_EQ(KernelFor(cramped, DecodeShape(1, 8, 4096, 96)), "sm_90 decode-small f16 f16");
  shape.max_queries = 8;
  shape.values = "fib4";
  EXPECT_EQ(KernelFor(kH100, shape), "sm_90 warp_decode f16 fib4");
  shape.max_queries = 9;
  kvs_device_info without_prefill = kH100;
  without_prefill.disabled_kernels = KVS_KERNELS_PREFILL;
  EXPECT_EQ(KernelFor(without_prefill, shape), "sm_90 naive f16 fib4");
  EXPECT_EQ(KernelFor(kMi300, shape), "gfx942 prefill-small f16 fib4");
  EXPECT_EQ(KernelFor(kH100, shape), "sm_90 prefill f16 fib4");
  EXPECT_EQ(KernelFor(kArmServer, shape), "neon prefill f16:f32 fib4:int8");
  shape.flags = KVS_ATTEND_NAIVE;
  EXPECT_EQ(KernelFor(kArmServer, shape), "neon naive f16 fib4");
  EXPECT_EQ(KernelFor(kH100, DecodeShape(1, 8, 4096, 40)), "sm_90 decode f16 f16");
  EXPECT_EQ(KernelFor(kH100, DecodeShape(1, 8, 4096, 44)), "sm_90 naive f16 f16");
  EXPECT_EQ(KernelFor(kMi300, DecodeShape(1, 8, 4096, 128, "f32")), "gfx942 naive f32 f32");
}

TEST(PlanRules, Support) {
  EXPECT_EQ(SupportFor(kArmServer, "f32", 72), KVS_TUNED);
  EXPECT_EQ(SupportFor(kArmServer, "f16", 7), KVS_SUPPORTED);
  EXPECT_EQ(SupportFor(kArmServer, "fib(4,32)", 128), KVS_SUPPORTED);
  EXPECT_EQ(SupportFor(kArmServer, "fib4", 7), KVS_UNSUPPORTED);
  EXPECT_EQ(SupportFor(kArmServer, "f16", 1025), KVS_UNSUPPORTED);
  EXPECT_EQ(SupportFor(kH100, "bf16", 256), KVS_TUNED);
  EXPECT_EQ(SupportFor(kH100, "bf16", 264), KVS_SUPPORTED);
  EXPECT_EQ(SupportFor(kMi300, "f32", 128), KVS_SUPPORTED);
}

TEST(PlanRules, CudaSplitsFillWholeWavesOfBlocks) {
  EXPECT_EQ(SplitsFor(kH100, DecodeShape(1, 8, 511)), 1);
  EXPECT_EQ(SplitsFor(kH100, DecodeShape(1, 8, 2048)), 8);
  EXPECT_EQ(SplitsFor(kH100, DecodeShape(1, 8, 8192)), 32);
  EXPECT_EQ(SplitsFor(kH100, DecodeShape(1, 8, 1 << 20)), 32);
  EXPECT_EQ(SplitsFor(kH100, DecodeShape(8, 8, 1 << 15)), 4);
  EXPECT_EQ(SplitsFor(kL4, DecodeShape(1, 8, 1 << 20)), 7);
  EXPECT_EQ(SplitsFor(kH100, DecodeShape(20, 8, 1 << 15)), 3);
  EXPECT_EQ(SplitsFor(kH100, DecodeShape(1, 1, 1 << 20)), 64);
  EXPECT_EQ(SplitsFor(kH100, DecodeShape(64, 8, 1 << 20)), 1);
  kvs_plan_shape windowed = DecodeShape(1, 8, 1 << 20);
  windowed.window = 2048;
  EXPECT_EQ(SplitsFor(kH100, windowed), 8);
}

// A compute unit's 64 KB of shared memory holds two blocks.
TEST(PlanRules, HipSplitsFillWholeWavesOfBlocks) {
  EXPECT_EQ(SplitsFor(kMi300, DecodeShape(1, 8, 256)), 1);
  EXPECT_EQ(SplitsFor(kMi300, DecodeShape(1, 8, 1280)), 5);
  EXPECT_EQ(SplitsFor(kMi300, DecodeShape(1, 8, 1 << 20)), 64);
  EXPECT_EQ(SplitsFor(kMi300, DecodeShape(64, 8, 8192)), 1);
  const kvs_plan_shape batch = DecodeShape(8, 8, 1 << 15);
  EXPECT_EQ(SplitsFor(kMi300, batch), 2 * 304 / 64);
  EXPECT_EQ(SplitsFor(DeviceNamed(KVS_DEVICE_HIP, "gfx90a", 104), batch), 2 * 104 / 64);
  EXPECT_EQ(SplitsFor(DeviceNamed(KVS_DEVICE_HIP, "gfx1100", 96), batch), 2 * 96 / 64);
  EXPECT_EQ(Plan(kMi300, DecodeShape(1, 8, 4096)).Info().waves_per_eu, 2);
  EXPECT_EQ(Plan(kMi300, DecodeShape(1, 8, 4096, 256)).Info().waves_per_eu, 1);
}

TEST(PlanRules, CpuSplitsOnlyToOccupyItsThreads) {
  EXPECT_EQ(SplitsFor(DeviceNamed(KVS_DEVICE_CPU, "avx2", 1), DecodeShape(1, 1, 1 << 20)), 1);
  EXPECT_EQ(SplitsFor(kArmServer, DecodeShape(1, 1, 64)), 1);
  EXPECT_EQ(SplitsFor(kArmServer, DecodeShape(512, 8, 4096)), 1);
  EXPECT_GE(SplitsFor(kArmServer, DecodeShape(1, 8, 1 << 16)), 8);
}

TEST(PlanRules, MostSplitsDoNotDependOnLength) {
  for (const kvs_device_info& device : {kH100, kL4, kMi300, kArmServer}) {
    for (const int64_t batch : {1, 3, 8, 19, 30, 64}) {
      for (const int64_t heads : {1, 8, 16, 40}) {
        for (const uint64_t flags : {0, int{KVS_ATTEND_DETERMINISTIC}}) {
          kvs_plan_shape shape = DecodeShape(batch, heads, 1);
          shape.flags = flags;
          const int64_t most = Plan(device, shape).Info().max_splits;
          for (; shape.max_keys < INT32_MAX; shape.max_keys = 3 * shape.max_keys + 1) {
            const kvs_plan_info info = Plan(device, shape).Info();
            ASSERT_EQ(info.max_splits, most);
            ASSERT_GE(info.splits, 1);
            ASSERT_LE(info.splits, most) << device.architecture << " " << batch << " " << heads;
          }
        }
      }
    }
  }
}

TEST(PlanRules, GivenSplitsAreKept) {
  kvs_plan_shape shape = DecodeShape(2, 8, 100'000);
  shape.splits = 5;
  for (const kvs_device_info& device : {kH100, kMi300, kArmServer}) {
    const kvs_plan_info info = Plan(device, shape).Info();
    EXPECT_EQ(info.splits, 5);
    EXPECT_EQ(info.max_splits, 5);
    EXPECT_GE(info.workspace_bytes, int64_t{2} * 32 * 5 * 128 * 4);
  }
}

TEST(PlanRules, OnlyTheCpusNaiveKernelsWorkspaceGrowsWithLength) {
  for (const kvs_device_info& device : {kH100, kMi300, kArmServer}) {
    const auto bytes = [&](int64_t keys, uint64_t flags) {
      kvs_plan_shape shape = DecodeShape(4, 8, keys);
      shape.flags = flags;
      return Plan(device, shape).Info().workspace_bytes;
    };
    EXPECT_EQ(bytes(100, 0), bytes(INT32_MAX, 0));
    EXPECT_EQ(bytes(100'000, KVS_ATTEND_NAIVE) > bytes(100, KVS_ATTEND_NAIVE),
              device.type == KVS_DEVICE_CPU);
  }
}

kvs_error* TryPlan(const kvs_device_info& device, const kvs_plan_shape& shape) {
  kvs_plan* plan = nullptr;
  kvs_error* error = kvs_plan_create(&device, &shape, &plan);
  EXPECT_EQ(plan == nullptr, error != nullptr);
  kvs_plan_destroy(plan);
  return error;
}

TEST(PlanRules, BadDevices) {
  const kvs_plan_shape shape = DecodeShape(1, 8, 100);
  for (const kvs_device_info& unknown :
       {DeviceNamed(KVS_DEVICE_CUDA, "sm_70", 80), DeviceNamed(KVS_DEVICE_HIP, "sm_90", 80),
        DeviceNamed(KVS_DEVICE_CPU, "z80", 1)}) {
    EXPECT_TRUE(Fails(TryPlan(unknown, shape), KVS_UNIMPLEMENTED, {"architecture"}));
  }
  EXPECT_TRUE(Invalid(TryPlan(DeviceNamed(5, "avx2", 1), shape), {"device.type"}));
  EXPECT_TRUE(Invalid(TryPlan(DeviceNamed(KVS_DEVICE_CPU, nullptr, 1), shape), {"architecture"}));
  EXPECT_TRUE(Invalid(TryPlan(DeviceNamed(KVS_DEVICE_CPU, "avx2", 0), shape), {"processors"}));
  int32_t support = -1;
  EXPECT_TRUE(Invalid(kvs_device_supports(&kH100, "f17", 64, &support), {"format"}));
  EXPECT_TRUE(Invalid(kvs_device_supports(&kH100, "f16", 0, &support), {"head_dim"}));
  EXPECT_EQ(support, -1);
}

TEST(PlanRules, BadShapes) {
  using S = kvs_plan_shape;
  const std::pair<int64_t S::*, const char*> fields[] = {
      {&S::max_batch, "max_batch"}, {&S::max_queries, "max_queries"}, {&S::max_keys, "max_keys"},
      {&S::q_heads, "heads"},       {&S::kv_heads, "kv_heads"},       {&S::key_dim, "key_dim"},
      {&S::value_dim, "value_dim"}, {&S::window, "window"},           {&S::splits, "splits"}};
  for (const auto& [field, name] : fields) {
    for (const int64_t value : {int64_t{-1}, INT64_MAX}) {
      kvs_plan_shape shape = DecodeShape(1, 8, 100);
      shape.*field = value;
      EXPECT_TRUE(Invalid(TryPlan(kArmServer, shape), {name}));
    }
  }
  EXPECT_TRUE(Invalid(TryPlan(kH100, DecodeShape(1, 8, 100, 128, nullptr)), {"shape.keys"}));
  EXPECT_TRUE(Invalid(TryPlan(kH100, DecodeShape(1, 8, 100, 20, "fib4")), {"key_dim"}));
  kvs_plan_shape vast = DecodeShape(1 << 24, 1024, INT32_MAX, 1024);
  vast.max_queries = INT32_MAX;
  for (const int64_t splits : {0, 256}) {
    vast.splits = splits;
    EXPECT_TRUE(Invalid(TryPlan(kArmServer, vast), {"too large"}));
    EXPECT_TRUE(Invalid(TryPlan(kH100, vast), {"too large"}));
  }
}

}  // namespace
}  // namespace kvsift::test
