// A small generator for the orders that the hardware leaves open.
#pragma once

#include <cstdint>

namespace kvs::emulator {

class Random {
 public:
  explicit Random(uint64_t seed = 0) : state_(seed) {}

  uint32_t Below(uint64_t bound) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return (state_ >> 32) * bound >> 32;
  }

 private:
  uint64_t state_;
};

}  // namespace kvs::emulator
