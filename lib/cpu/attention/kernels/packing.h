// Turns tiles of any format, and query rows, into the bytes that byte_products.h multiplies.
//
// FibQuant sides keep their codec's rotation, and those of up to 5 bits keep their levels too. Any
// other side is rotated here by random signs and a Hadamard transform, and each token is rounded
// with its own scale. Such keys are first centred on the tile's mean, and levelled.
#pragma once

#include "cpu/attention/kernels/byte_products.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

// The codec whose rotation a packed side has, or null.
inline const CpuCodec* BasisOf(const TileSide& side) {
  return side.rotated() ? side.codec : nullptr;
}

// Keys of more than 4 bits a value have too small an error of their own to hide a long run's.
inline int KeyRunSteps(const CpuCodec* basis) {
  if (KVS_HAS_BYTE_DOT || basis == nullptr) return kLongRunSteps;
  const Format& format = basis->codec().format;
  return format.code_bits() > 4 * format.block_size ? kShortRunSteps : kLongRunSteps;
}

// Those of packed values in that basis.
int64_t PackedColumns(const CpuCodec* basis, int64_t value_dim);

// Only the `seen` tokens are read. One that is not finite gets a scale of NaN.
void PackTile(const Tile& tile, TokenBits seen, const AttendBuffers& buffers, const float* divisors,
              const PackedTile& packed);

// Fills `queries`, `coded`, `starts` and `gains` from buffers.queries.plain, for keys in `basis`.
void PackQueries(const CpuCodec* basis, const AttendBuffers& buffers,
                 const PrefillBuffers& prefill);

// Turns one vector's [columns, lanes] sums of packed values, which it overwrites, into `rows`.
void UnpackOutput(const CpuCodec* basis, int64_t value_dim, float* columns, FloatRows rows,
                  float* temporary);

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
