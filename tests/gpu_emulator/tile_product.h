// The arithmetic of every matrix instruction.
#pragma once

#include <cstdint>

#include "core/numbers.h"

namespace kvs::emulator {

// sums[16][columns] += a[16][16] * b[16][columns], for a multiple of 8 columns up to 256.
void MultiplyTiles(Type type, const uint16_t* a, const uint16_t* b, int columns, float* sums);

}  // namespace kvs::emulator
