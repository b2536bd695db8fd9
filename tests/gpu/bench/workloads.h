// What the benchmark times. Attention has 32 query heads and 8 KV heads of size 128, and the
// indexer 64 heads of that size.
#pragma once

#include <optional>
#include <string>

#include "gpu/bench/device.h"

namespace kvsift::bench {

struct Work {
  std::string format;
  int64_t rows;    // Sequences, or a matrix's outputs, or the indexer's queries.
  int64_t length;  // Tokens, or inputs, or entries, or bytes.
  int64_t copies;  // Of the data, taken in turn so that none stays in the device's cache.
};

struct Result {
  Timing timing;
  double bytes = 0;  // The least that one call must move.
  double operations = 0;
  // Relative L2, from a slower way to the same answer. None if there is no such way.
  std::optional<double> difference{};
  std::string kernel{};
};

Result TimeCopy(Device& device, const Work& work);
Result TimeDecode(Device& device, const Work& work);
Result TimeSparseDecode(Device& device, const Work& work);
Result TimePrefill(Device& device, const Work& work);
Result TimeHopperPrefill(Device& device, const Work& work);
Result TimeGemv(Device& device, const Work& work);
Result TimeIndexer(Device& device, const Work& work);

}  // namespace kvsift::bench
