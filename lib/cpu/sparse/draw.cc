#include "cpu/sparse/draw.h"

#include <algorithm>
#include <cmath>

namespace kvs::cpu {

float SolveFactor(const Kernels& kernels, std::span<const float> weights, double total,
                  int64_t budget) {
  constexpr int kMostSteps = 64;
  constexpr double kCloseEnough = 1.005;  // Stop within 0.5%; the last Newton step does the rest.
  constexpr double kLargestFactor = 0x1p90;
  // The sum is concave in c, so each step of Newton's method lands at or below the answer.
  double factor = static_cast<double>(budget) / total;
  for (int step = 0; step < kMostSteps && factor < kLargestFactor; ++step) {
    const Tally tally =
        kernels.tally(weights.data(), std::ssize(weights), static_cast<float>(1 / factor));
    const double previous = factor;
    // The certain tokens can fill the budget only if `total` was an underestimate.
    factor = tally.certain < budget
                 ? static_cast<double>(budget - tally.certain) / tally.uncertain_weight
                 : factor / 2;
    if (tally.certain < budget && factor <= previous * kCloseEnough) break;
  }
  return static_cast<float>(factor < kLargestFactor ? factor : kLargestFactor);
}

void KeepLargest(const Kernels& kernels, const Selector& selector, std::span<float> weights,
                 int64_t budget) {
  const auto chosen =
      selector.Select(kernels, Type::kF32, reinterpret_cast<const uint8_t*>(weights.data()),
                      std::ssize(weights), budget);
  std::fill(weights.begin(), weights.end(), 0.0F);
  for (const Selector::Key key : chosen) weights[Selector::IndexOf(key)] = 1;
}

ListedToken* Walk(const Kernels& kernels, std::span<const float> weights, int64_t position,
                  float factor, uint64_t seed, const WalkBuffers& buffers, ListedToken* drawn) {
  const int64_t count = kernels.walk(weights.data(), std::ssize(weights), factor, seed,
                                     buffers.taken, buffers.biases);
  for (int64_t i = 0; i < count; ++i)
    *drawn++ = {static_cast<uint32_t>(position + buffers.taken[i]), buffers.biases[i]};
  return drawn;
}

ListedToken* TakeKept(const Kernels& kernels, std::span<const float> weights, int64_t position,
                      const WalkBuffers& buffers, ListedToken* drawn) {
  for (const int32_t token :
       std::span(buffers.taken,
                 kernels.find_at_least(weights.data(), std::ssize(weights), 1, buffers.taken))) {
    *drawn++ = {static_cast<uint32_t>(position + token), 0};
  }
  return drawn;
}

}  // namespace kvs::cpu
