#include <sys/mman.h>

#include <thread>

#include "gpu_emulator/rules/emulated.h"

namespace kvs::gpu {
namespace {

class StreamRules : public Emulated {
 protected:
  void SetUp() override {
    Emulated::SetUp();
    EXPECT_DONE(driver_->CreateStream(&first_));
    EXPECT_DONE(driver_->CreateStream(&second_));
    EXPECT_DONE(driver_->CreateEvent(&event_));
    EXPECT_DONE(ZeroWords(1));
    EXPECT_DONE(driver_->Synchronize(nullptr));
  }

  DriverResult Increment(Driver::Stream stream, void* word) {
    return Launch({.stream = stream}, [word] {
      if (ThreadIndex() == 0) ++*static_cast<uint32_t*>(word);
    });
  }

  uint32_t CountSeenBy(Driver::Stream stream) { return OnHost(words_, 1, stream)[0]; }

  bool EndsBroken() {
    Driver::Graph graph = nullptr;
    return driver_->EndCapture(first_, &graph).kind == DriverResult::kCaptureBroken &&
           graph == nullptr && !driver_->IsCapturing(first_);
  }

  Driver::Stream first_ = nullptr;
  Driver::Stream second_ = nullptr;
  Driver::Event event_ = nullptr;
};

TEST_F(StreamRules, OnlyAnEventOrdersTwoStreams) {
  EXPECT_DONE(Increment(first_, words_));
  EXPECT_DONE(driver_->Record(event_, first_));
  EXPECT_DONE(Increment(first_, words_));
  EXPECT_FALSE(driver_->HasPassed(event_));
  EXPECT_EQ(CountSeenBy(second_), 0);
  EXPECT_EQ(CountSeenBy(nullptr), 0);
  EXPECT_DONE(driver_->MakeWait(second_, event_));
  EXPECT_EQ(CountSeenBy(second_), 1);
  EXPECT_TRUE(driver_->HasPassed(event_));
  EXPECT_EQ(CountSeenBy(first_), 2);
}

TEST_F(StreamRules, TheDefaultAndPerThreadStreamsWaitForEachOther) {
  auto* const per_thread = reinterpret_cast<Driver::Stream>(2);  // NOLINT(*-no-int-to-ptr)
  EXPECT_DONE(Increment(per_thread, words_));
  EXPECT_EQ(CountSeenBy(nullptr), 1);
  EXPECT_DONE(Increment(nullptr, words_));
  EXPECT_EQ(CountSeenBy(per_thread), 2);
  EXPECT_TRUE(Says(Increment(words_, words_), DriverResult::kInvalid, "no such stream"));
}

TEST_F(StreamRules, MemoryFreedOnAnotherStreamFaults) {
  void* data = nullptr;
  EXPECT_DONE(driver_->AllocateOn(first_, 4, &data));
  EXPECT_DONE(driver_->Synchronize(first_));
  EXPECT_DONE(Increment(second_, data));
  driver_->FreeOn(first_, data);
  EXPECT_DONE(driver_->Synchronize(first_));
  EXPECT_TRUE(Faults(driver_->Synchronize(second_), "not in memory that is allocated"));
}

TEST_F(StreamRules, OnlyMappedGranulesCanBeUsed) {
  const int64_t granule = driver_->properties().granule_bytes;
  void* data = nullptr;
  EXPECT_DONE(driver_->ReserveAddresses(2 * granule, &data));
  EXPECT_DONE(driver_->Map(data, granule, 1));
  const std::vector<uint8_t> zeros(granule + 1);
  EXPECT_DONE(driver_->Copy(data, zeros.data(), granule, first_));
  EXPECT_TRUE(Says(driver_->Copy(data, zeros.data(), granule + 1, first_), DriverResult::kInvalid,
                   "leaves its allocation"));
  EXPECT_DONE(driver_->Synchronize(first_));
  EXPECT_DONE(Increment(first_, data));
  driver_->Unmap(data, granule);
  EXPECT_TRUE(Faults(driver_->Synchronize(first_), "allocated and mapped"));
  driver_->ReleaseAddresses(data, 2 * granule);
}

TEST_F(StreamRules, HostAndDeviceMemoryAreApart) {
  const int on_host = 0;
  EXPECT_FALSE(driver_->MayReach(&on_host));
  EXPECT_TRUE(driver_->MayReach(words_ + 1));
  const int key = pkey_alloc(0, 0);
  if (key < 0) GTEST_SKIP() << "without protection keys, the host can touch device memory";
  pkey_free(key);
  EXPECT_DEATH(*static_cast<volatile uint32_t*>(words_) = 1, "the host touched device memory");
}

TEST_F(StreamRules, MemoryAndDevicesRunOut) {
  Set("MEMORY", "100000");
  EXPECT_DONE(Open());
  void* data = nullptr;
  EXPECT_DONE(driver_->AllocateOn(first_, 60'000, &data));
  EXPECT_EQ(driver_->Allocate(60'000, &data).kind, DriverResult::kOutOfMemory);
  driver_->FreeOn(first_, data);
  Allocate<uint8_t>(60'000);
  Set("DEVICES", "0");
  EXPECT_TRUE(Says(Open(), DriverResult::kUnavailable, "no device"));
}

TEST_F(StreamRules, AGraphRunsAtEachLaunchAndNotBefore) {
  int64_t free_before = 0;
  int64_t free_after = 0;
  int64_t total = 0;
  EXPECT_DONE(driver_->MemoryInfo(&free_before, &total));
  void* scratch = nullptr;
  EXPECT_DONE(driver_->BeginCapture(first_));
  EXPECT_DONE(driver_->AllocateOn(first_, 4, &scratch));
  EXPECT_DONE(driver_->Copy(scratch, words_, 4, first_));
  EXPECT_DONE(Increment(first_, scratch));
  EXPECT_DONE(driver_->Copy(words_, scratch, 4, first_));
  driver_->FreeOn(first_, scratch);
  Driver::Graph graph = nullptr;
  EXPECT_DONE(driver_->EndCapture(first_, &graph));
  EXPECT_EQ(CountSeenBy(first_), 0);
  EXPECT_DONE(driver_->LaunchGraph(graph, second_));
  EXPECT_DONE(driver_->LaunchGraph(graph, second_));
  driver_->DestroyGraph(graph);
  EXPECT_EQ(CountSeenBy(second_), 2);
  EXPECT_DONE(driver_->MemoryInfo(&free_after, &total));
  EXPECT_EQ(free_after, free_before);
}

TEST_F(StreamRules, WaitingBreaksACapture) {
  EXPECT_FALSE(driver_->BeginCapture(nullptr).ok());
  EXPECT_DONE(driver_->BeginCapture(first_));
  EXPECT_EQ(driver_->Synchronize(first_).kind, DriverResult::kCaptureBroken);
  EXPECT_EQ(Increment(first_, words_).kind, DriverResult::kCaptureBroken);
  EXPECT_TRUE(EndsBroken());

  EXPECT_DONE(driver_->Record(event_, second_));
  EXPECT_DONE(driver_->BeginCapture(first_));
  EXPECT_EQ(driver_->MakeWait(first_, event_).kind, DriverResult::kCaptureBroken);
  EXPECT_TRUE(EndsBroken());

  EXPECT_DONE(driver_->BeginCapture(first_));
  EXPECT_DONE(driver_->Record(event_, first_));
  EXPECT_FALSE(driver_->HasPassed(event_));
  EXPECT_TRUE(EndsBroken());
}

TEST_F(StreamRules, AForkedCaptureMustBeJoined) {
  for (const bool join : {false, true}) {
    EXPECT_DONE(driver_->BeginCapture(first_));
    EXPECT_DONE(driver_->Record(event_, first_));
    EXPECT_DONE(driver_->MakeWait(second_, event_));
    EXPECT_TRUE(driver_->IsCapturing(second_));
    EXPECT_DONE(Increment(second_, words_));
    EXPECT_DONE(driver_->Record(event_, second_));
    if (join) EXPECT_DONE(driver_->MakeWait(first_, event_));
    EXPECT_NE(EndsBroken(), join);
  }
}

class HipRules : public StreamRules {
 protected:
  void SetUp() override {
    StreamRules::SetUp();
    EXPECT_DONE(Open(emulator::Layout::kMfma));
  }
};

TEST_F(HipRules, AnEventNeedsItsStream) {
  EXPECT_DONE(driver_->Record(event_, first_));
  driver_->DestroyStream(first_);
  EXPECT_TRUE(Faults(driver_->AwaitEvent(event_), "was destroyed"));
  EXPECT_DONE(Open(emulator::Layout::kMfma));
  auto* const per_thread = reinterpret_cast<Driver::Stream>(2);  // NOLINT(*-no-int-to-ptr)
  std::thread([&] { EXPECT_DONE(driver_->Record(event_, per_thread)); }).join();
  EXPECT_TRUE(Faults(driver_->MakeWait(second_, event_), "was destroyed"));
  EXPECT_DONE(Open());
  EXPECT_DONE(driver_->MakeWait(second_, event_));
}

TEST_F(HipRules, NoStreamWaitsForOneThatIsCapturedNow) {
  Driver::Graph graph = nullptr;
  EXPECT_DONE(driver_->Record(event_, first_));
  EXPECT_DONE(driver_->BeginCapture(first_));
  EXPECT_TRUE(Says(driver_->MakeWait(second_, event_), DriverResult::kCaptureBroken, "now"));
  EXPECT_DONE(driver_->EndCapture(first_, &graph));
  EXPECT_DONE(driver_->MakeWait(second_, event_));
}

TEST_F(HipRules, ABrokenCaptureLastsUntilAnotherEnds) {
  Driver::Graph graph = nullptr;
  EXPECT_DONE(driver_->BeginCapture(first_));
  EXPECT_EQ(driver_->Synchronize(first_).kind, DriverResult::kCaptureBroken);
  EXPECT_EQ(driver_->EndCapture(first_, &graph).kind, DriverResult::kCaptureBroken);
  EXPECT_EQ(Increment(first_, words_).kind, DriverResult::kCaptureBroken);
  EXPECT_DONE(driver_->BeginCapture(first_));
  EXPECT_DONE(driver_->EndCapture(first_, &graph));
  EXPECT_DONE(Increment(first_, words_));
  EXPECT_EQ(CountSeenBy(first_), 1);
}

TEST_F(HipRules, ACaptureThatIsNotJoinedNeverEnds) {
  Driver::Graph graph = nullptr;
  EXPECT_DONE(driver_->BeginCapture(first_));
  EXPECT_DONE(driver_->Record(event_, first_));
  EXPECT_DONE(driver_->MakeWait(second_, event_));
  EXPECT_DONE(Increment(second_, words_));
  EXPECT_EQ(driver_->EndCapture(first_, &graph).kind, DriverResult::kCaptureBroken);
  EXPECT_EQ(driver_->BeginCapture(first_).kind, DriverResult::kInvalid);
  EXPECT_TRUE(Faults(driver_->EndCapture(first_, &graph), "ended again"));
}

TEST_F(HipRules, NoStreamWaitsForTheLegacyHandle) {
  EXPECT_DONE(driver_->Record(event_, nullptr));
  EXPECT_DONE(driver_->MakeWait(second_, event_));
  EXPECT_DONE(driver_->Record(event_, reinterpret_cast<void*>(1)));  // NOLINT(*-no-int-to-ptr)
  EXPECT_TRUE(Faults(driver_->MakeWait(second_, event_), "legacy handle"));
}

}  // namespace
}  // namespace kvs::gpu
