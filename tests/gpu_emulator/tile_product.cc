#include "gpu_emulator/tile_product.h"

#include <bit>
#include <cstring>

#include "gpu_emulator/launch.h"

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__) && !defined(__clang__)
#define KVS_WIDEST_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define KVS_WIDEST_VECTORS
#endif
#define KVS_UNCHECKED __attribute__((no_sanitize("address", "undefined")))

namespace kvs::emulator {
namespace {

using EightFloats = float __attribute__((vector_size(32), aligned(4), may_alias));
using EightWords = int32_t __attribute__((vector_size(32)));
using EightHalves = uint16_t __attribute__((vector_size(16), aligned(2), may_alias));

KVS_WIDEST_VECTORS KVS_UNCHECKED void WidenOperands(Type type, bool flush, const uint16_t* from,
                                                    int count, float* to) {
  for (int first = 0; first < count; first += 8) {
    const auto bits =
        __builtin_convertvector(*reinterpret_cast<const EightHalves*>(from + first), EightWords);
    const EightWords magnitude = bits & 0x7FFF;
    EightWords wide = magnitude << 16;
    if (type == Type::kF16) {
      const EightFloats subnormal = __builtin_convertvector(magnitude, EightFloats) * 0x1p-24F;
      wide = (magnitude << 13) + (112 << 23) + ((magnitude >= 0x7C00) & (112 << 23));
      wide = magnitude < 0x400 ? reinterpret_cast<EightWords>(subnormal) : wide;
    }
    if (flush) wide &= magnitude >= (type == Type::kF16 ? 0x400 : 0x80);
    *reinterpret_cast<EightFloats*>(to + first) =
        reinterpret_cast<EightFloats>(wide | (bits ^ magnitude) << 16);
  }
}

KVS_WIDEST_VECTORS KVS_UNCHECKED void AddProducts(const float* a, const float* b, int64_t columns,
                                                  float* sums) {
  for (int64_t n = 0; n < columns; n += 8) {
    for (int64_t m = 0; m < 16; m += 8) {
      EightFloats rows[8] = {};
      for (int64_t k = 0; k < 16; ++k) {
        const EightFloats right = *reinterpret_cast<const EightFloats*>(b + k * columns + n);
#pragma GCC unroll 8
        for (int64_t row = 0; row < 8; ++row) rows[row] += a[(m + row) * 16 + k] * right;
      }
#pragma GCC unroll 8
      for (int64_t row = 0; row < 8; ++row)
        *reinterpret_cast<EightFloats*>(sums + (m + row) * columns + n) += rows[row];
    }
  }
}

}  // namespace

void MultiplyTiles(Type type, const uint16_t* a, const uint16_t* b, int columns, float* sums) {
  alignas(32) static float wide_a[16 * 16];
  alignas(32) static float wide_b[16 * 256];
  const bool flush = running.settings->architecture->flushes_subnormals;
  WidenOperands(type, flush, a, 16 * 16, wide_a);
  WidenOperands(type, flush, b, 16 * columns, wide_b);
  if (running_sabotage == Sabotage::kFragment) {
    // As if a kernel had swapped the first two elements of A's fragments.
    for (int64_t m = 0; m < 16; ++m) std::swap(wide_a[16 * m], wide_a[16 * m + 1]);
  }
  AddProducts(wide_a, wide_b, columns, sums);
  for (int index = 0; flush && index < 16 * columns; ++index) {
    if (std::fabs(sums[index]) < std::numeric_limits<float>::min()) sums[index] = 0;
  }
}

}  // namespace kvs::emulator
