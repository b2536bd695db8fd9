// How a layer's rotary position embedding turns its keys. GPU kernels read this too.
#pragma once

#include <cstdint>

namespace kvs {

struct RopeRule {
  static constexpr int64_t kMostPairs = 512;

  constexpr bool given() const { return frequencies != nullptr; }
  // A pair's two channels.
  constexpr int64_t First(int64_t pair) const { return start + (interleaved ? 2 * pair : pair); }
  constexpr int64_t Second(int64_t pair) const { return First(pair) + (interleaved ? 1 : pairs); }

  const double* frequencies = nullptr;  // [pairs], in radians a position.
  int64_t pairs = 0;
  int64_t start = 0;
  bool interleaved = false;
};

}  // namespace kvs
