// Unpacks a tile of entries as rows of f32, int16 ("words") or int8, in the queries' channel order.
// Products of words run 1.6 times as fast as f32's.
//
// Words are a vector times the power of two that brings its length just under 2^15, so no sum of
// products overflows, and values of few bits stay exact. Each 16 bytes of them hold four even
// channels, then four odd ones. Bytes hold all the even channels, then all the odd ones, plus
// kLargestFp4Byte.
//
// A vector's "unit" is the value that 1 stands for. It is NaN if the vector is not finite, or if
// outlier channels leave the others too few bits; such a vector must be multiplied in f32.
#pragma once

#include "cpu/runtime/kernels/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

// Row i is `dim` words, padded with zeros, in which 1 stands for units[i].
struct WordRows {
  float* data;
  int64_t stride;
  int64_t dim;
  float* units;  // Written up to a multiple of 4.
};

// `temporary` has four rows.
void StageEntryWords(const CpuCodec& codec, std::span<const EntryRef> entries, FloatRows temporary,
                     WordRows words);
// Returns the unit. `values` are padded with zeros, and `temporary` has room for one row of words.
float PlaceHeadAsWords(const float* values, int64_t dim, int64_t padded_dim, int64_t head,
                       const HeadPanels& panels, float* temporary);

// Each sets units[i] to what 1 stands for in row i.
void StageEntryFloats(const IndexerShape& shape, std::span<const EntryRef> entries,
                      const IndexerBuffers& buffers, float* units);
// For FP4. Returns the largest magnitude that they may have, which is above kLargestFp4Byte if they
// do not fit.
int StageEntryBytes(const IndexerShape& shape, std::span<const EntryRef> entries,
                    const IndexerBuffers& buffers, float* units);

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
