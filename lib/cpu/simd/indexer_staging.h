// Unpacks a tile of entries as rows of floats, words or bytes, in the order of the indexer's
// queries.
//
// Words are a vector times the power of two that brings its length just under 2^15, so no sum of
// products overflows, and values of few bits stay exact. Bytes hold the even channels, then the odd
// ones, plus kLargestFp4Byte.
#pragma once

#include "cpu/simd/functions.h"

HWY_BEFORE_NAMESPACE();
namespace kvs::cpu::KVS_ISA {

// Whether four byte products are summed straight into 32 bits. If not, sums are kept in two words.
inline constexpr bool kSumsBytesAsInts = HWY_TARGET == HWY_AVX3_DL;

// Each sets units[i] to what 1 stands for in row i.
void StageEntryFloats(const IndexerShape& shape, std::span<const EntryRef> entries,
                      const IndexerBuffers& buffers, float* units);
void StageEntryWords(const IndexerShape& shape, std::span<const EntryRef> entries,
                     const IndexerBuffers& buffers, float* units);
// For FP4. Returns the largest magnitude that they may have, which is above kLargestFp4Byte if they
// do not fit.
int StageEntryBytes(const IndexerShape& shape, std::span<const EntryRef> entries,
                    const IndexerBuffers& buffers, float* units);

}  // namespace kvs::cpu::KVS_ISA
HWY_AFTER_NAMESPACE();
