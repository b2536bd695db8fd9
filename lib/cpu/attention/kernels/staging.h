// Unpacks a tile once, into the first-level cache, in the order that products.h multiplies it.
//
// Staged keys are [steps, 64 tokens] and staged values are [steps, columns]. An element is a float,
// or the four bytes or two words that one lane sums. With k values a code:
//
//   bytes: key step j k + p holds value p of codes 4j to 4j + 3, plus kKeyByteBias;
//          value step g holds tokens g + {0, 16, 32, 48}. Each vector of codes fills adjacent
//          columns, with value p of all of them together, in an order that OrderValueColumns
//          undoes.
//   words: key step 2j + p holds codes 4j + p + {0, 2}; value step g holds tokens g + {0, 32}.
#pragma once

#include "cpu/runtime/kernels/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

// Byte products need one unsigned side, and queries are signed.
inline constexpr int kKeyByteBias = 64;

inline int64_t CodedValueColumns(const CpuCodec& codec) {
  return RoundUp(codec.blocks, kLanes) * codec.codec().format.block_size;
}

// Coded values can be staged in panels of this many columns.
inline int64_t ValuePanelColumns(const CpuCodec& codec) {
  return kVectorBytes * std::max(2, codec.codec().format.block_size);
}

// Steps for each four codes.
inline int KeyPlanes(const CpuCodec& codec) {
  return codec.arithmetic() == Arithmetic::kInt16 ? 2 : codec.codec().format.block_size;
}

inline int64_t KeySteps(const CpuCodec& codec) {
  return RoundUp(CeilDiv(codec.blocks, 4) * KeyPlanes(codec), kKeyByteSteps);
}

// A row of zeros in every float format, to read in place of a hidden one that may hold NaN.
inline const uint8_t* BlankRow() {
  static constexpr float kWidest[1024] = {};
  return reinterpret_cast<const uint8_t*>(kWidest);
}

// Lays up to kMostDirectRows coded queries out for MultiplyCodedKeys.
void SpreadQueries(const CpuCodec& codec, const QuerySet& queries, float* spread);

// Each of these prefetches the rows ahead of its side.

void StageCodedKeys(const TileSide& keys, const ScoreBuffers& buffers);
// For so few rows, keys are multiplied as they are unpacked, by buffers.spread.
void MultiplyCodedKeys(const TileSide& keys, const QuerySet& queries, const ScoreBuffers& buffers);
void StageCodedValues(const TileSide& values, RowRange columns, float* staged, int64_t stride);

// Puts a row of sums over coded values into the order of the rotated vector.
void OrderValueColumns(const CpuCodec& codec, float* row, float* temporary);

// Writes rows [first, first + out.count) of any format as `dim` floats, unscaled and still rotated.
// Padding up to a whole vector is finite.
void StageFloatRows(const TileSide& side, int64_t first, int64_t dim, FloatRows out);

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
