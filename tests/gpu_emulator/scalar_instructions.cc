// Instructions of one thread.
#include <bit>
#include <cmath>

#include "core/numbers.h"
#include "gpu_emulator/machine.h"

namespace kvs::emulator {
namespace {

constexpr uint32_t kSmallNan = 0x7FFF;

uint32_t NarrowToHalf(float value) {
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const float magnitude = std::fabs(value);
  if (std::isnan(value)) return kSmallNan;
  if (magnitude >= 65520.0F) return sign | 0x7C00;
  // The last place of 0.5 is the step between subnormals.
  if (magnitude < 0x1p-14F) return sign | (std::bit_cast<uint32_t>(magnitude + 0.5F) & 0x7FF);
  return sign | NarrowMagnitude<10, 15>(magnitude);
}

// Rounding to odd on the way leaves the second rounding as if it were the only one.
uint32_t MultiplyAddHalf(uint16_t a, uint16_t b, uint16_t c) {
  const double sum = double{FromF16(a)} * FromF16(b) + FromF16(c);
  const auto nearest = static_cast<float>(sum);
  if (nearest == sum || std::isnan(sum)) return NarrowToHalf(nearest);
  const uint32_t inward = std::bit_cast<uint32_t>(nearest) - (std::fabs(nearest) > std::fabs(sum));
  return NarrowToHalf(std::bit_cast<float>(inward | 1));
}

uint32_t NarrowToBrainFloat(float value) { return std::isnan(value) ? kSmallNan : ToBf16(value); }

}  // namespace

float WidenHalf(uint16_t bits) { return FromF16(bits); }

uint32_t PackHalves(float low, float high) { return NarrowToHalf(low) | NarrowToHalf(high) << 16; }

uint32_t PackBrainFloats(float low, float high) {
  return NarrowToBrainFloat(low) | NarrowToBrainFloat(high) << 16;
}

uint32_t MultiplyAddHalves(uint32_t a, uint32_t b, uint32_t c) {
  return MultiplyAddHalf(a, b, c) | MultiplyAddHalf(a >> 16, b >> 16, c >> 16) << 16;
}

float FlushedExp2(float x) { return x < -126.0F ? 0.0F : std::exp2(x); }

}  // namespace kvs::emulator
