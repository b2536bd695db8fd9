// Rotary position embedding in float64, from the definition in keys.h.
#ifndef KVSIFT_TESTS_SUPPORT_ROPE_H_
#define KVSIFT_TESTS_SUPPORT_ROPE_H_

#include <cmath>
#include <span>
#include <vector>

#include "kvsift/keys.h"

namespace kvsift::test {

struct Rope {
  explicit Rope(int64_t pairs, int64_t first_channel = 0, bool adjacent = false)
      : start(first_channel), interleaved(adjacent) {
    for (int64_t pair = 0; pair < pairs; ++pair)
      frequencies.push_back(std::pow(1e4, -static_cast<double>(pair) / static_cast<double>(pairs)));
  }

  kvs_rope Fields() const {
    return {sizeof(kvs_rope), frequencies.data(), std::ssize(frequencies), start,
            interleaved ? uint64_t{KVS_ROPE_INTERLEAVED} : 0};
  }

  void Turn(std::span<float> vector, int64_t positions) const {
    const int64_t pairs = std::ssize(frequencies);
    for (int64_t pair = 0; pair < pairs; ++pair) {
      float& x = vector[start + (interleaved ? 2 * pair : pair)];
      float& y = vector[start + (interleaved ? 2 * pair + 1 : pair + pairs)];
      const double angle = static_cast<double>(positions) * frequencies[pair];
      const double turned_x = x * std::cos(angle) - y * std::sin(angle);
      y = static_cast<float>(x * std::sin(angle) + y * std::cos(angle));
      x = static_cast<float>(turned_x);
    }
  }

  std::vector<double> frequencies;
  int64_t start;
  bool interleaved;
};

}  // namespace kvsift::test

#endif  // KVSIFT_TESTS_SUPPORT_ROPE_H_
