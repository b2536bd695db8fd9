// A device with the probes' kernels, and nothing of libkvsift.
//
// KVSIFT_PROBES_DEVICE numbers the device. If KVSIFT_PROBES_SAVE names a file, every thread's
// inputs and outputs are appended to it.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <string_view>
#include <vector>

#include "gpu/probes/params.h"
#include "gpu/runtime/driver.h"

namespace kvs::gpu::probes {

using Words = std::array<std::array<uint32_t, kWords>, kProbeThreads>;

// Throws the driver's text, which fails the test.
void Must(DriverResult result);

class DeviceTest : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  Driver& driver() const { return *driver_; }
  Driver::Stream stream() const { return stream_; }
  int lanes() const { return driver_->properties().lanes; }
  std::string_view architecture() const { return driver_->properties().architecture; }

  // Null if the device cannot run it.
  const Kernel* Find(std::string_view name, uint32_t variant = 0) const;
  // Zeroed device memory that lasts as long as the test.
  void* Allocate(int64_t bytes);
  // These wait for the stream.
  void Fill(void* device, uint8_t byte, int64_t bytes);
  void* Upload(const void* host, int64_t bytes);
  void Download(void* host, const void* device, int64_t bytes);

  // What kvsift does for HIP when the end of a capture has failed.
  void ResetAfterBrokenCapture();

  Words Launch(Probe probe, const Words& in, Grid grid = {}, int64_t shared_bytes = 0);
  // Writes rows of `columns` words to the file of saved results.
  void Save(const char* what, const uint32_t* words, int64_t rows, int64_t columns) const;
  static void ExpectWords(const Words& found, const Words& expected);

 private:
  Driver* driver_ = nullptr;
  Driver::Stream stream_ = nullptr;
  std::vector<void*> allocated_;
};

}  // namespace kvs::gpu::probes
