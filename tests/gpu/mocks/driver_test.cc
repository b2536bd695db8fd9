// The real driver beside an application that uses the same runtime, and on machines that fail.
// The probes check the rest of its promises.
#include <cstdio>
#include <cstdlib>
#include <string>
#include <thread>

#include "gpu/mocks/mock.h"
#include "gpu/probes/fixture.h"

extern "C" kvs::gpu::OpenDriver kvs_open_driver;

namespace kvs::mock {
namespace {

using gpu::Driver;
using gpu::DriverResult;
using gpu::probes::Must;

class VendorRuntime : public gpu::probes::DeviceTest {
 protected:
  void SetUp() override {
    setenv("KVSIFT_EMULATOR_DEVICES", "3", 1);  // NOLINT(concurrency-mt-unsafe)
    DeviceTest::SetUp();
  }

  static DriverResult Open(int device, Driver** driver) {
    DriverResult result;
    kvs_open_driver(gpu::kDriverVersion, device, driver, &result);
    return result;
  }

  static testing::AssertionResult IsUnavailable(int device, const std::string& words) {
    Driver* none = nullptr;
    const DriverResult result = Open(device, &none);
    if (result.kind == DriverResult::kUnavailable && none == nullptr &&
        std::string(result.text).find(words) != std::string::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "kind " << result.kind << ": " << result.text;
  }

  // Makes each kind of call that a strict capture forbids.
  static void AllocateAndWait(Driver& driver) {
    Driver::Stream stream = nullptr;
    Driver::Event event = nullptr;
    void* data = nullptr;
    Must(driver.CreateStream(&stream));
    Must(driver.CreateEvent(&event));
    Must(driver.Record(event, stream));
    Must(driver.AwaitEvent(event));
    EXPECT_TRUE(driver.HasPassed(event));
    Must(driver.Synchronize(stream));
    EXPECT_EQ(driver.Allocate(int64_t{1} << 44, &data).kind, DriverResult::kOutOfMemory);
    Must(driver.Allocate(100, &data));
    EXPECT_TRUE(driver.MayReach(data));
    driver.Free(data);
    Must(driver.AllocatePinned(100, &data));
    driver.FreePinned(data);
    driver.DestroyEvent(event);
    driver.DestroyStream(stream);
  }

  static bool IsNvidia() { return kLayout == emulator::Layout::kMma; }
};

TEST_F(VendorRuntime, DescribesTheDevice) {
  gpu::DeviceProperties expected = Hardware(0).properties();
  std::snprintf(expected.name, sizeof(expected.name), "kvsift emulator behind a mock");
  EXPECT_EQ(driver().properties(), expected);
}

TEST_F(VendorRuntime, ACallLeavesTheThreadAsItWas) {
  Driver* second = nullptr;
  Must(Open(1, &second));
  std::thread([second] {
    const int before = current_device;
    void* data = nullptr;
    Must(second->Allocate(1, &data));
    EXPECT_EQ(OwnerOf(data), 1);
    second->Free(data);
    AllocateAndWait(*second);
    EXPECT_EQ(current_device, before);
    EXPECT_EQ(KVS_RUNTIME(GetLastError)(), kSuccess);
    auto mode = KVS_RUNTIME(StreamCaptureModeGlobal);
    EXPECT_EQ(KVS_RUNTIME(ThreadExchangeStreamCaptureMode)(&mode), kSuccess);
    EXPECT_EQ(mode, KVS_RUNTIME(StreamCaptureModeGlobal));
  }).join();
}

TEST_F(VendorRuntime, TheApplicationsGlobalCaptureSurvivesOurCallsButNotItsOwn) {
  auto* const captured = static_cast<VendorStream>(stream());
  KVS_RUNTIME(Graph_t) graph = nullptr;
  ASSERT_EQ(KVS_RUNTIME(StreamBeginCapture)(captured, KVS_RUNTIME(StreamCaptureModeGlobal)),
            kSuccess);
  const uint64_t id = driver().CaptureId(stream());
  EXPECT_NE(id, 0);
  AllocateAndWait(driver());
  std::thread([this] { AllocateAndWait(driver()); }).join();
  EXPECT_EQ(driver().CaptureId(stream()), id);
  void* data = nullptr;
  EXPECT_EQ(KVS_RUNTIME(Malloc)(&data, 1), KVS_RUNTIME(ErrorStreamCaptureUnsupported));
  EXPECT_EQ(driver().CaptureId(stream()), 0);
  EXPECT_NE(KVS_RUNTIME(StreamEndCapture)(captured, &graph), kSuccess);
  ResetAfterBrokenCapture();
}

// Some releases of HIP refuse every query while any thread captures in the global mode.
TEST_F(VendorRuntime, AnEventWhoseQueryIsRefusedHasNotPassed) {
  Driver::Event event = nullptr;
  Must(driver().CreateEvent(&event));
  machine.query_error = KVS_RUNTIME(ErrorStreamCaptureUnsupported);
  EXPECT_FALSE(driver().HasPassed(event));
  machine = {};
  EXPECT_TRUE(driver().HasPassed(event));
  driver().DestroyEvent(event);
}

TEST_F(VendorRuntime, AnotherThreadMayEndOurCapture) {
  Driver::Graph graph = nullptr;
  Must(driver().BeginCapture(stream()));
  std::thread([&] { EXPECT_TRUE(driver().EndCapture(stream(), &graph).ok()); }).join();
  driver().DestroyGraph(graph);
}

// Only a device that has never opened asks the runtime again, so these use the last one.
TEST_F(VendorRuntime, AMissingDriverOrDeviceIsNamedAndOpensOnceItIsThere) {
  EXPECT_TRUE(IsUnavailable(3, "there is no device 3"));
  machine.start_error = KVS_RUNTIME(ErrorNoDevice);
  EXPECT_TRUE(IsUnavailable(2, IsNvidia() ? "shows no device" : "AMD driver"));
  machine.start_error = KVS_RUNTIME(ErrorInsufficientDriver);
  machine.driver_version = 11'040;
  EXPECT_TRUE(IsUnavailable(2, IsNvidia() ? "too old: it supports CUDA 11.4" : "AMD driver"));
  machine.driver_version = 0;
  EXPECT_TRUE(IsUnavailable(2, IsNvidia() ? "no NVIDIA driver is installed" : "AMD driver"));
  machine = {};
  Driver* last = nullptr;
  Must(Open(2, &last));
  AllocateAndWait(*last);
}

TEST_F(VendorRuntime, PiecesAreMappedWithOneAccessCallOrNotAtAll) {
  const int64_t piece = 16 * driver().properties().granule_bytes;
  if (piece == 0) GTEST_SKIP() << "this vendor's caches take all their memory at once";
  int64_t free_bytes = 0;
  int64_t total_bytes = 0;
  Must(driver().MemoryInfo(&free_bytes, &total_bytes));
  const int64_t too_many = total_bytes / piece + 1;
  void* data = nullptr;
  Must(driver().ReserveAddresses(too_many * piece, &data));
  EXPECT_EQ(driver().Map(data, piece, too_many).kind, DriverResult::kOutOfMemory);
  machine.access_error = kInvalidValue;
  EXPECT_EQ(driver().Map(data, piece, 3).kind, DriverResult::kInvalid);
  EXPECT_EQ(machine.memory_handles, 0);

  machine = {};
  Must(driver().Map(data, piece, 3));
  EXPECT_EQ(machine.access_calls, 1);
  Fill(data, 1, 3 * piece);
  for (const int index : {1, 2, 0}) driver().Unmap(static_cast<char*>(data) + index * piece, piece);
  EXPECT_EQ(machine.memory_handles, 0);
  driver().ReleaseAddresses(data, too_many * piece);
}

}  // namespace
}  // namespace kvs::mock
