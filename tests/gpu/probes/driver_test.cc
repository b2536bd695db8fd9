// The promises of gpu/runtime/driver.h. The emulator and the vendors' runtimes must keep the same
// ones.
#include <thread>

#include "gpu/probes/fixture.h"

namespace kvs::gpu::probes {
namespace {

class Runtime : public DeviceTest {
 protected:
  int ByteAt(const void* device) {
    uint8_t byte = 0;
    Download(&byte, device, 1);
    return byte;
  }

  bool HasPools() const { return driver().properties().has_pools; }
};

TEST_F(Runtime, RunningOutOfMemoryIsNotAFault) {
  int64_t free_bytes = 0;
  int64_t total_bytes = 0;
  Must(driver().MemoryInfo(&free_bytes, &total_bytes));
  EXPECT_GT(free_bytes, 0);
  EXPECT_GE(total_bytes, free_bytes);
  void* data = nullptr;
  EXPECT_EQ(driver().Allocate(16 * total_bytes, &data).kind, DriverResult::kOutOfMemory);
  if (HasPools()) {
    EXPECT_EQ(driver().AllocateOn(stream(), 16 * total_bytes, &data).kind,
              DriverResult::kOutOfMemory);
  }
  EXPECT_EQ(ByteAt(Allocate(1)), 0);
}

TEST_F(Runtime, KernelsReachTheDevicesMemoryAndNotAWildAddress) {
  auto* plain = static_cast<char*>(Allocate(1000));
  void* pooled = plain;
  void* pinned = nullptr;
  if (HasPools()) Must(driver().AllocateOn(stream(), 1000, &pooled));
  Must(driver().AllocatePinned(1000, &pinned));
  for (const void* data : {static_cast<void*>(plain), pooled, pinned}) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(data) % 256, 0);
    EXPECT_TRUE(driver().MayReach(static_cast<const char*>(data) + 999));
  }
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  EXPECT_FALSE(driver().MayReach(reinterpret_cast<void*>(uintptr_t{4096})));
  if (HasPools()) driver().FreeOn(stream(), pooled);
  driver().FreePinned(pinned);
}

TEST_F(Runtime, PiecesAreMappedInAnyOrder) {
  const int64_t granule = driver().properties().granule_bytes;
  if (granule == 0) GTEST_SKIP() << "this device's caches take all their memory at once";
  void* addresses = nullptr;
  Must(driver().ReserveAddresses(1000 * granule, &addresses));
  char* first = static_cast<char*>(addresses) + 500 * granule;
  for (uint8_t round = 1; round <= 2; ++round) {
    Must(driver().Map(first + granule, 2 * granule, 2));
    Must(driver().Map(first, granule, 1));
    EXPECT_TRUE(driver().MayReach(first + granule + 1));
    Fill(first + granule - 8, round, 16);
    EXPECT_EQ(ByteAt(first + granule - 8), round);
    EXPECT_EQ(ByteAt(first + granule + 7), round);
    driver().Unmap(first, granule);
    driver().Unmap(first + granule, 2 * granule);
    Fill(first + 3 * granule, round, 1);
    driver().Unmap(first + 3 * granule, 2 * granule);
  }
  driver().ReleaseAddresses(addresses, 1000 * granule);
}

TEST_F(Runtime, AnEventOrdersTwoStreams) {
  constexpr int64_t kBytes = 8 << 20;
  auto* from = static_cast<char*>(Allocate(kBytes));
  void* to = Allocate(1);
  void* nines = Allocate(kBytes);
  Fill(nines, 9, kBytes);
  Driver::Stream other = nullptr;
  Driver::Event filled = nullptr;
  Must(driver().Synchronize(stream()));
  Must(driver().CreateStream(&other));
  Must(driver().CreateEvent(&filled));
  EXPECT_TRUE(driver().HasPassed(filled)) << "before it is recorded";
  Must(driver().Copy(from, nines, kBytes, other));
  Must(driver().Record(filled, other));
  Must(driver().MakeWait(stream(), filled));
  Must(driver().Copy(to, from + kBytes - 1, 1, stream()));
  EXPECT_EQ(ByteAt(to), 9);
  Must(driver().AwaitEvent(filled));
  EXPECT_TRUE(driver().HasPassed(filled));
  driver().DestroyEvent(filled);
  driver().DestroyStream(other);
}

TEST_F(Runtime, AGraphReplaysLaunchesAndItsOwnMemory) {
  auto* out = static_cast<uint32_t*>(Allocate(sizeof(LargeParams)));
  Must(driver().BeginCapture(stream()));
  EXPECT_TRUE(driver().IsCapturing(stream()));
  EXPECT_NE(driver().CaptureId(stream()), 0);
  void* scratch = nullptr;
  Must(HasPools() ? driver().AllocateOn(stream(), sizeof(LargeParams), &scratch)
                  : driver().Allocate(sizeof(LargeParams), &scratch));
  EXPECT_TRUE(driver().MayReach(scratch));
  const LargeParams params{static_cast<uint32_t*>(scratch), {42}};
  Must(driver().Launch(*Find(LargeParams::kName), &params, {}, 0, stream()));
  Must(driver().Copy(out, scratch, 4, stream()));
  if (HasPools()) driver().FreeOn(stream(), scratch);
  Driver::Graph graph = nullptr;
  Must(driver().EndCapture(stream(), &graph));
  EXPECT_FALSE(driver().IsCapturing(stream()));
  for (int replay = 0; replay < 2; ++replay) {
    EXPECT_EQ(ByteAt(out), 0);
    Must(driver().LaunchGraph(graph, stream()));
    EXPECT_EQ(ByteAt(out), 42);
    Fill(out, 0, 4);
  }
  driver().DestroyGraph(graph);
  if (!HasPools()) driver().Free(scratch);
}

TEST_F(Runtime, CallsWithoutAStreamLeaveACaptureAlone) {
  void* out = Allocate(1);
  void* five = Allocate(1);
  Fill(five, 5, 1);
  const auto allocate_and_free = [this] {
    void* data = nullptr;
    EXPECT_TRUE(driver().Allocate(100, &data).ok());
    driver().Free(data);
    EXPECT_TRUE(driver().AllocatePinned(100, &data).ok());
    driver().FreePinned(data);
  };
  Must(driver().BeginCapture(stream()));
  Must(driver().Copy(out, five, 1, stream()));
  allocate_and_free();
  std::thread(allocate_and_free).join();
  Driver::Graph graph = nullptr;
  Must(driver().EndCapture(stream(), &graph));
  Must(driver().LaunchGraph(graph, stream()));
  EXPECT_EQ(ByteAt(out), 5);
  driver().DestroyGraph(graph);
}

TEST_F(Runtime, WaitingBreaksACaptureButNotItsStream) {
  Must(driver().BeginCapture(stream()));
  EXPECT_EQ(driver().Synchronize(stream()).kind, DriverResult::kCaptureBroken);
  EXPECT_TRUE(driver().IsCapturing(stream()));
  Driver::Graph graph = nullptr;
  EXPECT_EQ(driver().EndCapture(stream(), &graph).kind, DriverResult::kCaptureBroken);
  ResetAfterBrokenCapture();
  EXPECT_EQ(ByteAt(Allocate(1)), 0);
}

}  // namespace
}  // namespace kvs::gpu::probes
