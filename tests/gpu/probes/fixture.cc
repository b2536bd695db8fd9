#include "gpu/probes/fixture.h"

#include <cstdlib>
#include <fstream>
#include <stdexcept>

extern "C" kvs::gpu::OpenDriver kvs_open_driver;

namespace kvs::gpu::probes {
namespace {

const char* Variable(const char* name) {
  return std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
}

}  // namespace

void Must(DriverResult result) {
  if (!result.ok()) throw std::runtime_error(result.text);
}

void DeviceTest::SetUp() {
  const char* number = Variable("KVSIFT_PROBES_DEVICE");
  DriverResult opened;
  kvs_open_driver(kDriverVersion, number == nullptr ? 0 : std::stoi(number), &driver_, &opened);
  if (opened.kind == DriverResult::kUnavailable) GTEST_SKIP() << opened.text;
  Must(opened);
  Must(driver_->CreateStream(&stream_));
}

void DeviceTest::TearDown() {
  if (stream_ == nullptr) return;
  const DriverResult finished = driver_->Synchronize(stream_);
  EXPECT_TRUE(finished.ok()) << finished.text;
  for (void* data : allocated_) driver_->Free(data);
  driver_->DestroyStream(stream_);
}

const Kernel* DeviceTest::Find(std::string_view name, uint32_t variant) const {
  const Kernel* kernel = driver_->kernels();
  while (kernel != nullptr && (kernel->name != name || kernel->variant != variant))
    kernel = kernel->next;
  return kernel;
}

void* DeviceTest::Allocate(int64_t bytes) {
  void* data = nullptr;
  Must(driver_->Allocate(bytes, &data));
  allocated_.push_back(data);
  Fill(data, 0, bytes);
  return data;
}

void DeviceTest::Fill(void* device, uint8_t byte, int64_t bytes) {
  const std::vector<uint8_t> host(bytes, byte);
  Must(driver_->Copy(device, host.data(), bytes, stream_));
  Must(driver_->Synchronize(stream_));
}

void* DeviceTest::Upload(const void* host, int64_t bytes) {
  void* data = Allocate(bytes);
  Must(driver_->Copy(data, host, bytes, stream_));
  Must(driver_->Synchronize(stream_));
  return data;
}

void DeviceTest::Download(void* host, const void* device, int64_t bytes) {
  Must(driver_->Copy(host, device, bytes, stream_));
  Must(driver_->Synchronize(stream_));
}

void DeviceTest::ResetAfterBrokenCapture() {
  if (!driver_->IsCapturing(stream_)) return;
  Driver::Graph empty = nullptr;
  Must(driver_->BeginCapture(stream_));
  Must(driver_->EndCapture(stream_, &empty));
  driver_->DestroyGraph(empty);
}

Words DeviceTest::Launch(Probe probe, const Words& in, Grid grid, int64_t shared_bytes) {
  const Kernel& kernel = *Find(ProbeParams::kName, probe);
  const ProbeParams params{static_cast<const uint32_t*>(Upload(&in, sizeof(in))),
                           static_cast<uint32_t*>(Allocate(sizeof(Words)))};
  Must(driver_->Launch(kernel, &params, grid, shared_bytes > 0 ? shared_bytes : kernel.shared_bytes,
                       stream_));
  Words out;
  Download(&out, params.out, sizeof(out));
  Save("in", in[0].data(), kProbeThreads, kWords);
  Save("out", out[0].data(), kProbeThreads, kWords);
  return out;
}

void DeviceTest::Save(const char* what, const uint32_t* words, int64_t rows,
                      int64_t columns) const {
  const char* path = Variable("KVSIFT_PROBES_SAVE");
  if (path == nullptr) return;
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  std::ofstream file(path, std::ios::app);
  file << "# " << architecture() << ' ' << test.test_suite_name() << '.' << test.name() << ' '
       << what << '\n';
  for (int64_t row = 0; row < rows; ++row, words += columns) {
    int64_t used = columns;
    while (used > 1 && words[used - 1] == 0) --used;
    file << std::dec << row << ':' << std::hex;
    for (int64_t column = 0; column < used; ++column) file << ' ' << words[column];
    file << '\n';
  }
  EXPECT_TRUE(file.flush()) << "cannot write " << path;
}

void DeviceTest::ExpectWords(const Words& found, const Words& expected) {
  int wrong = 0;
  for (int thread = 0; thread < kProbeThreads; ++thread) {
    for (int word = 0; word < kWords; ++word) {
      if (found[thread][word] == expected[thread][word] || ++wrong > 4) continue;
      ADD_FAILURE() << "thread " << thread << ", word " << word << " is " << std::hex
                    << found[thread][word] << ", not " << expected[thread][word];
    }
  }
  EXPECT_EQ(wrong, 0);
}

}  // namespace kvs::gpu::probes
