// Describes a GPU or times one workload on it, and prints a line of `name: value` for each fact.
#include <algorithm>
#include <cstdio>
#include <exception>
#include <map>
#include <string>

#include "gpu/bench/workloads.h"

namespace kvsift::bench {
namespace {

constexpr char kUsage[] =
    "usage: kvsift_gpu_bench DEVICE [WORKLOAD FORMAT ROWS LENGTH COPIES SAMPLE_SECONDS\n"
    "                                [Q_HEADS KV_HEADS DIM]]\n"
    "workloads: copy, decode, sparse, chunk, prefill, hopper, encode, gemv, top_k, indexer, "
    "latent\n";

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
      {"indexer", TimeIndexer}, {"chunk", TimeChunk},          {"encode", TimeEncode},
      {"top_k", TimeTopK},      {"latent", TimeLatent}};
  if (words.size() == 1) {
    Describe(Device(words[0].c_str(), 0));
    return 0;
  }
  if ((words.size() == 7 || words.size() == 10) && workloads.contains(words[1])) {
    Work work{words[2], std::stoll(words[3]), std::stoll(words[4]), std::stoll(words[5])};
    if (words.size() == 10) {
      work.q_heads = std::stoll(words[7]);
      work.kv_heads = std::stoll(words[8]);
      work.dim = std::stoll(words[9]);
    }
    if (std::min({work.rows, work.length, work.copies, work.q_heads, work.kv_heads, work.dim}) >
        0) {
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
