// What the benchmark times.
#pragma once

#include <optional>
#include <string>

#include "gpu/bench/device.h"

namespace kvsift::bench {

struct Work {
  std::string format;
  int64_t rows;    // Sequences, or a matrix's outputs, or queries.
  int64_t length;  // Tokens, or inputs, or entries, or bytes.
  int64_t copies;  // Of the data, taken in turn so that none stays in the device's cache.
  int64_t q_heads = 32;
  int64_t kv_heads = 8;
  int64_t dim = 128;
};

struct Result {
  Timing timing;
  double bytes = 0;  // The least that one call must move.
  double operations = 0;
  // Relative L2, from a slower way to the same answer. None if there is no such way.
  std::optional<double> difference{};
  std::string kernel{};
};

template <class MakeOne>
std::vector<Array> Copies(const Work& work, MakeOne make) {
  std::vector<Array> copies;
  copies.reserve(work.copies);
  for (int64_t i = 0; i < work.copies; ++i) copies.push_back(make());
  return copies;
}

double Difference(const std::vector<float>& found, const std::vector<float>& expected);

// attention.cc
Result TimeDecode(Device& device, const Work& work);
Result TimeSparseDecode(Device& device, const Work& work);
Result TimeChunk(Device& device, const Work& work);
Result TimePrefill(Device& device, const Work& work);
Result TimeHopperPrefill(Device& device, const Work& work);

// entries.cc
Result TimeIndexer(Device& device, const Work& work);
Result TimeLatent(Device& device, const Work& work);

// workloads.cc
Result TimeCopy(Device& device, const Work& work);
Result TimeEncode(Device& device, const Work& work);
Result TimeGemv(Device& device, const Work& work);
Result TimeTopK(Device& device, const Work& work);

}  // namespace kvsift::bench
