#include "codec/rotation.h"

#include <cmath>
#include <numbers>

#include "core/random.h"

namespace kvs {

Rotation::Rotation(int dim, uint64_t seed)
    : span(dim & -dim), groups(dim / span), signs(dim), hartley(groups) {
  Random random(seed);
  const auto magnitude = static_cast<float>(1 / std::sqrt(static_cast<double>(dim)));
  for (float& sign : signs) sign = (random.Bits() >> 63) != 0 ? -magnitude : magnitude;
  for (int i = 0; i < groups; ++i) {
    // Rounding to float hides the last bit, in which maths libraries differ.
    const double angle = 2 * std::numbers::pi * i / groups;
    hartley[i] = static_cast<float>(std::cos(angle) + std::sin(angle));
  }
}

}  // namespace kvs
