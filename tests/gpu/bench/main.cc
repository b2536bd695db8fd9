// Describes a GPU or times one workload on it, and prints a line of `name: value` for each fact.
#include <cstdio>
#include <exception>
#include <map>
#include <string>

#include "gpu/bench/workloads.h"

namespace kvsift::bench {
namespace {

constexpr char kUsage[] =
    "usage: kvsift_gpu_bench DEVICE [WORKLOAD FORMAT ROWS LENGTH COPIES SAMPLE_SECONDS]\n"
    "workloads: copy, decode, sparse, prefill, hopper, gemv, indexer\n";

void Describe(const Device& device) {
  const kvs_device_info& info = device.info();
  int64_t memory = 0;
  Must(kvs_context_get_memory(device.context(), nullptr, &memory));
  std::printf("name: %s\narchitecture: %s\nprocessors: %ld\nmemory: %ld\n", info.name,
              info.architecture, info.processors, memory);
  std::printf("failed_kernels: %lu\nversion: %s\n", info.failed_kernels, kvs_version());
}

void Print(const Result& result) {
  std::printf("seconds: %g\nleast: %g\nmost: %g\nbytes: %.0f\noperations: %.0f\nkernel: %s\n",
              result.timing.median, result.timing.least, result.timing.most, result.bytes,
              result.operations, result.kernel.c_str());
  if (result.difference) std::printf("difference: %g\n", *result.difference);
}

int Run(const std::vector<std::string>& words) {
  const std::map<std::string, decltype(&TimeCopy)> workloads{
      {"copy", TimeCopy},       {"decode", TimeDecode},        {"sparse", TimeSparseDecode},
      {"prefill", TimePrefill}, {"hopper", TimeHopperPrefill}, {"gemv", TimeGemv},
      {"indexer", TimeIndexer}};
  if (words.size() == 1) {
    Describe(Device(words[0].c_str(), 0));
    return 0;
  }
  if (words.size() == 7 && workloads.contains(words[1])) {
    const Work work{words[2], std::stoll(words[3]), std::stoll(words[4]), std::stoll(words[5])};
    if (work.rows > 0 && work.length > 0 && work.copies > 0) {
      Device device(words[0].c_str(), std::stod(words[6]));
      Print(workloads.at(words[1])(device, work));
      return 0;
    }
  }
  std::fputs(kUsage, stderr);
  return 2;
}

}  // namespace
}  // namespace kvsift::bench

int main(int count, char** words) {
  try {
    return kvsift::bench::Run({words + 1, words + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
